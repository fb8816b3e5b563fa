"""Computes the likelihood of an outside job, with the user's own function."""
