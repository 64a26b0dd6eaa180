"""The table. Each module adds the rows of one feature."""

from benchmarks.jobs import adapter, distributions, images, scalers, scaling, series, whitening

_MODULES = scaling, scalers, distributions, series, whitening, images, adapter
JOBS = {job.name: job for module in _MODULES for job in module.JOBS}
