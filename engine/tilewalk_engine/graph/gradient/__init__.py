"""Reverse-mode differentiation, as a pass from graph to graph."""
