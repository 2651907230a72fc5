"""Quantised Hugging Face checkpoints. `portable_gemm/hf.py` is the public face."""
