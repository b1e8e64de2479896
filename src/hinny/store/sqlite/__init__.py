"""A home in a folder: a catalog, a SQLite file for each instance, and one file whose bytes are leases."""
