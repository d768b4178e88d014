"""The Python side of the PyTorch adapter. Nothing here runs per op."""
