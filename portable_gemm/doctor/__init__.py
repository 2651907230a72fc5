"""What is installed, what is missing, and whether each instruction behaves as its row says."""
