"""The CPU engines: for strided arrays, for a frame's separate columns, and for sparse matrices."""
