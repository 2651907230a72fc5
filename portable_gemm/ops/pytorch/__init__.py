"""Our public functions as PyTorch's operators."""
