"""Runs a typed program: on numbers where the data decides, and on nodes where parameters do."""
