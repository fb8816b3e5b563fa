"""From model text and data to a graph."""
