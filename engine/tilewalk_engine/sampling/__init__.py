"""From a compiled model to a chain."""
