"""Tilewalk's own language."""
