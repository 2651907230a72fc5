"""The Runtime interface, its implementations, and the compilers with their cache."""
