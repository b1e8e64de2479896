"""Helps users test their jobs."""
