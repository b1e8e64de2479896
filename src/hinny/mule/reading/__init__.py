"""From an application's files to elements and properties."""
