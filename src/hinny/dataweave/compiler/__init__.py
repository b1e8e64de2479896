"""From a tree to a Python function."""
