"""Keeps secrets, and the fields that a job hides, out of whatever hinny shows."""
