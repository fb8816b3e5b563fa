"""Every distribution whose arguments are plain arrays of numbers, by name."""

from tilewalk_engine.model.distributions import continuous, discrete, families
from tilewalk_engine.model.distributions.distribution import Family

FAMILIES: dict[str, Family] = families.FAMILIES | continuous.FAMILIES | discrete.FAMILIES
