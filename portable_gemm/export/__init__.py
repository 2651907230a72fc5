"""Writes kernels out as a C library, which needs nothing of ours. docs/export.md is its manual."""
