"""A job's run: its phases, its checkpoint and its report."""
