"""The CUDA back end: `resident` for data on a GPU, and `streamed` for data on the host."""
