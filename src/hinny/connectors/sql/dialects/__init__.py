"""One `Connection` for each kind of database. A module is imported when its URL is first connected to."""
