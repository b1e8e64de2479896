"""The coordinator's thread: it hands out blocks, forms groups, stores what comes back, and commits."""
