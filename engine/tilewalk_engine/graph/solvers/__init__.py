"""Differential equations, integrals and roots, with each walker taking its own steps."""
