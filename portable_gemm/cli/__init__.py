"""The `portable-gemm` command."""
