"""Runs one instance of a Python function for the Parkes worker."""
