"""Sources and sinks. Import the one you need: `from hinny.connectors import files, sql`."""
