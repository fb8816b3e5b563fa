"""A fitted model at its own data or at new values, and draws of what it predicts."""
