"""Tilewalk's command line."""
