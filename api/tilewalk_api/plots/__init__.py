"""Figures of a job. Matplotlib is slow to load and holds the global lock, so it runs apart."""
