"""The table. Each module adds the rows of one feature."""

from benchmarks.jobs import adapter, distributions, images, scalers, scaling, whitening

_MODULES = scaling, scalers, distributions, whitening, images, adapter
JOBS = {job.name: job for module in _MODULES for job in module.JOBS}
