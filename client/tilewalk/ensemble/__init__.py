"""emcee 3's interface: on a server where the function can be traced, and here where it cannot."""
