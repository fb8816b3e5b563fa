"""Reduces sums over the data once, so that a step's cost does not depend on the rows."""
