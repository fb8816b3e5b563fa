"""The ways in which walkers move, and how each is tuned."""
