"""Verifies and times problems beside the vendor's library."""
