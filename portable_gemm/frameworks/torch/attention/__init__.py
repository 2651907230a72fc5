"""A model's attention, in each form that PyTorch has for it."""
