"""What compiled scripts call: values, coercions, operators and selectors."""
