"""What a kernel and a target are, and all validation and sizing."""
