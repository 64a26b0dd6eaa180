"""One table of jobs, peers and hardware limits, for `python -m benchmarks`, pytest and asv."""
