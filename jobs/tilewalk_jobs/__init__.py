"""Specs, settings, job state, leases and chain storage. Nothing here is public."""
