"""The arithmetic, written once.

A formula has no branch on its data, so the same source runs on NumPy arrays, on the CPU's
vector lanes and on a CUDA thread's scalars.
"""
