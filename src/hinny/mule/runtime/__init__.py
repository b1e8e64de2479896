"""What compiled flows work with: events, values, errors and the instances that they start."""
