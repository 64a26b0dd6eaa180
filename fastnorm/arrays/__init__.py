"""Other libraries' arrays and frames: their memory in, and a result of the same kind out."""
