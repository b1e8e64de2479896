"""Streaming readers and writers of file formats."""
