"""Turns the body of a loop into operations on whole arrays, and scans for the rest."""
