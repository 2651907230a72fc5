"""Rewrites a graph of ATen operators, so that its products run on our fused kernels."""
