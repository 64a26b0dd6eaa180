"""The GPU's loops, each built for its element types at first use."""
