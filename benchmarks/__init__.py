"""Benchmarks: Tilewalk beside its peers, on one machine in one run."""
