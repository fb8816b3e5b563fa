"""The constraints that a parameter may have. A new one is a `Transform`, and a row here."""

from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.transforms.around_zero import AroundZero, OrderedAroundZero
from tilewalk_engine.model.transforms.bounds import Bounds
from tilewalk_engine.model.transforms.circle import Circle
from tilewalk_engine.model.transforms.matrices import (
    CholeskyCorrelation,
    CholeskyCovariance,
    Correlation,
    Covariance,
)
from tilewalk_engine.model.transforms.ordered import Ordered, PositiveOrdered
from tilewalk_engine.model.transforms.simplex import Simplex
from tilewalk_engine.model.transforms.transform import Transform
from tilewalk_engine.model.transforms.vectors import SumToZero, UnitVector

BOUNDS, AROUND_ZERO = Bounds(), AroundZero()
TRANSFORMS: dict[str, Transform] = {
    row.name: row
    for row in (
        *(BOUNDS, Simplex(), Ordered(), PositiveOrdered(), Circle(), SumToZero(), UnitVector()),
        *(Correlation(), Covariance(), CholeskyCorrelation(), CholeskyCovariance()),
    )
}
# What takes a row's place where its bounds lie on both sides of 0.
SHIFTED: dict[Transform, Transform] = {
    BOUNDS: AROUND_ZERO,
    TRANSFORMS["ordered"]: OrderedAroundZero(),
}


def implied_by(prior: Distribution | None) -> Transform:
    """The constraint of a parameter whose declaration names none."""
    rows = (row for row in TRANSFORMS.values() if prior and row.is_implied_by(prior.support))
    return next(rows, BOUNDS)
