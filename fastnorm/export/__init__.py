"""Transforms inside models: one traced program, which PyTorch and ONNX each run."""
