"""(Kernel, Target) to source, as a pure function."""
