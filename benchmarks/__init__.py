"""`make bench` runs every module named `bench_*`; each has a `run(folder)` that reports its figures."""
