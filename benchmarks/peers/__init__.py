"""The nightly workload on other tools, which are installed for the benchmark only."""
