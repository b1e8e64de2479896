"""A home in a PostgreSQL schema.

It keeps no state in a session, so a transaction pooler may stand between.
"""
