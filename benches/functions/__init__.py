"""The benchmark of functions."""
