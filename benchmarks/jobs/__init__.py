"""The table. Each module adds the rows of one feature."""

from benchmarks.jobs import adapter, images, scalers, scaling, whitening

_MODULES = scaling, scalers, whitening, images, adapter
JOBS = {job.name: job for module in _MODULES for job in module.JOBS}
