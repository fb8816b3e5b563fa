"""From a tree of statements and its data to the nodes of a graph."""
