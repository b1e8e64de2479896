"""Runs a plan over a store. `launch` is the way in; docs/architecture.md follows a record through."""
