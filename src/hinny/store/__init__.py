"""The on-disk format: a catalog, and one SQLite file for each instance. docs/store.md describes it."""
