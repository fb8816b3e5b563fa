"""The numbers behind each plot, in a size and a time that do not grow with the chain."""
