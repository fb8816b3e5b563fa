"""Finds where the posterior's mass is, before any walker moves."""
