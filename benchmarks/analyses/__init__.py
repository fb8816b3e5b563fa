"""Everyday analyses, one in each module."""
