"""hip-python as it may behave on DTK."""

raise ImportError("libamdhip64.so: version `hip_6.0' not found")
