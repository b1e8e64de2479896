"""Calls the user's code, on any thread and in any process. It reaches the store only through `port`."""
