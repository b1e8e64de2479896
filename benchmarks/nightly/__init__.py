"""The nightly workload: a CSV with 1% bad amounts, two steps, and SQLite in groups of 200."""
