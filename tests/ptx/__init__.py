"""Runs the kernels' real, compiled PTX on the CPU, with NumPy and no GPU.

`syntax` reads a kernel, `arithmetic` says what its instructions compute, `machine` runs a grid
of threads on `memory`, and `card` puts that in the place of the CUDA driver.
"""
