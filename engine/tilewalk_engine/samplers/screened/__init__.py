"""The sampler for a density that is costly: independent proposals, screened by a surrogate."""
