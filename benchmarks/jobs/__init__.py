"""The table. Each module adds the rows of one feature."""

from benchmarks.jobs import images, scalers, scaling, whitening

JOBS = {job.name: job for module in (scaling, scalers, whitening, images) for job in module.JOBS}
