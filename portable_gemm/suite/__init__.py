"""The shared suite: cases, how they are checked, and a runner that behaves as gtest does."""
