"""Turns elements into closures, once."""
