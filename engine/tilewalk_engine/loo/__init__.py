"""Leave-one-out cross-validation of a fitted model, and comparisons of models by it."""
