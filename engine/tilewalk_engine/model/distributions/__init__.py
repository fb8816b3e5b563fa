"""The distributions: their densities, tails and random draws."""
