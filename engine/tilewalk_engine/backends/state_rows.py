"""The rows of a walker's state: its position, and then its log prior, likelihood and Jacobian."""

DENSITY_ROWS = 3
POSITION, DENSITY = slice(-DENSITY_ROWS), slice(-DENSITY_ROWS, None)
LOG_PRIOR, LOG_LIKELIHOOD = -3, -2
