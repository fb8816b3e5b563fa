"""Hamiltonian Monte Carlo, with all walkers in lockstep."""
