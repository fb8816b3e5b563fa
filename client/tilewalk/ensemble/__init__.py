"""`tilewalk.EnsembleSampler`: emcee 3's interface, on a traced function."""
