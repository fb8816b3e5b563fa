"""Turns a NumPy log-probability function into model text, on the user's own machine."""
