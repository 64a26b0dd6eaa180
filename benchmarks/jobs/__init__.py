"""The table. Each module adds the rows of one feature."""

from benchmarks.jobs import scalers, scaling, whitening

JOBS = {job.name: job for module in (scaling, scalers, whitening) for job in module.JOBS}
