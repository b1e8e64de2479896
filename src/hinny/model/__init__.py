"""What every layer shares: records, results, steps, errors and the connector protocols."""
