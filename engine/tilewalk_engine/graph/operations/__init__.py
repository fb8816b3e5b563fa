"""The records of the primitive operations. Composite ones stand beside their formulas."""
