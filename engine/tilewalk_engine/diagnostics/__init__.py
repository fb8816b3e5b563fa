"""From a chain to a summary and a verdict."""
