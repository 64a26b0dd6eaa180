"""The table. Each module adds the rows of one feature."""

from benchmarks.jobs import scalers, scaling

JOBS = {job.name: job for module in (scaling, scalers) for job in module.JOBS}
