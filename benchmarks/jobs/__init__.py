"""The table. Each module adds the rows of one feature."""

from benchmarks.jobs import scaling

JOBS = {job.name: job for module in (scaling,) for job in module.JOBS}
