"""External-memory layers and relational forecasters for PyTorch."""
