"""The array graph that a model compiles to, and that every device reads."""
