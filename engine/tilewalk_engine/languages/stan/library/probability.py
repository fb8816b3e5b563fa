"""Stan's distributions. Each row gives its `_lpdf`, and its `_rng` and tails if it has them."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.maths import exp, floor, isnan, log, sqrt
from tilewalk_engine.graph.node import Node, as_node
from tilewalk_engine.languages.stan.library import requirements
from tilewalk_engine.languages.stan.library.linear_algebra import product
from tilewalk_engine.languages.stan.library.requirements import (
    fail_if,
    require,
    simplex,
    size_fault,
    sizes_text,
)
from tilewalk_engine.languages.stan.library.table import Function, Scored, row
from tilewalk_engine.languages.stan.types import Type
from tilewalk_engine.model.catalogue import DISTRIBUTIONS
from tilewalk_engine.model.distributions.composites import truncated
from tilewalk_engine.model.distributions.distribution import NOT_NEGATIVE, Distribution, Domain
from tilewalk_engine.model.distributions.table import FAMILIES

# Gives a random array of a shape. Whoever runs the program sets it.
draw: ContextVar[Callable[[Distribution, Shape], Node]] = ContextVar("draw")

_CONTINUOUS = (
    "normal student_t cauchy double_exponential logistic gumbel skew_normal exp_mod_normal "
    "skew_double_exponential lognormal chi_square inv_chi_square scaled_inv_chi_square exponential "
    "gamma inv_gamma weibull frechet rayleigh loglogistic pareto pareto_type_2 beta "
    "beta_proportion von_mises uniform"
)
_DISCRETE = (
    "bernoulli bernoulli_logit binomial binomial_logit beta_binomial hypergeometric discrete_range "
    "poisson poisson_log neg_binomial neg_binomial_2 neg_binomial_2_log beta_neg_binomial "
    "yule_simon"
)
# Outside their supports these give a density of 0. The rest throw.
_ZERO_OUTSIDE = {"uniform", "pareto", "inv_gamma", "scaled_inv_chi_square", "discrete_range"}
_ZERO_OUTSIDE |= {"beta_binomial"}


@dataclass(frozen=True)
class _Law:
    name: str
    variate: str  # patterns, as in a signature
    arguments: str
    make: Callable[..., Distribution]
    axes: tuple[int, ...] = ()  # of one value of the variate and of each argument, if not all 0
    first: int = 0  # the number of its first category

    def _check_sizes(self, *given: Node | None) -> None:
        """Arrays of values must be as long as each other, and vectors too."""
        parts = [(x, own) for x, own in zip(given, self.axes or [0] * len(given), strict=True) if x]
        batches = {x.shape[: x.ndim - own] for x, own in parts} - {()}
        lengths = {size for x, own in parts for size in x.shape[x.ndim - own :]}
        if len(batches) > 1 or len(lengths) > 1:
            sizes = sizes_text(*(x for x, _ in parts))
            raise size_fault(f"`{self.name}` needs sizes that agree, and these are {sizes}.")

    def distribution(self, left: Node | None, *arguments: Node) -> Distribution:
        self._check_sizes(left, *arguments)
        for given in filter(None, (left, *arguments)):
            if given.value is not None or (given.loop and not given.varies and not given.recurs):
                require(~isnan(given), given, f"Each value given to `{self.name}`", "a number")
        found = self.make(*arguments)
        for breach in found.argument_breaches():
            what = f"`{self.name}`'s `{breach.argument}` must be {breach.requirement}"
            fail_if(breach.test, what + ", but{place} is {value}", breach.subject)
        return found

    def _check_variable(self, x: Node, support: Domain) -> None:
        closed = replace(support, open_low=False, open_high=False)
        what = f"The variable of `{self.name}` must be {closed.description}"
        for test in closed.breaches(x):
            fail_if(test, what + ", but{place} is {value}", x)

    def scored(self, left: Node, *arguments: Node) -> Scored:
        found = self.distribution(left, *arguments)
        if self.first:
            is_outside = (left < 1) | (left > as_node(found.support.high) + 1)
            what = f"The variable of `{self.name}` must be a category"
            fail_if(is_outside, what + ", but{place} is {value}", left)
            return Scored(left - 1, found, " - 1")
        if self.name not in _ZERO_OUTSIDE:
            self._check_variable(left, found.support)
        if found.support.simplex:
            simplex(f"The variable of `{self.name}`", left)
        return Scored(left, found.with_totals_of(left) if found.lacks_totals else found)

    def drawn(self, *arguments: Node) -> Node:
        found = self.distribution(None, *arguments)
        return draw.get()(found, found.shape) + self.first

    def tail(self, *, upper: bool) -> Callable[..., Node]:
        def build(x: Node, *arguments: Node) -> Node:
            found = self.distribution(x, *arguments)
            if self.variate == "reals" and self.name != "uniform":
                self._check_variable(x, NOT_NEGATIVE if self.name == "pareto" else found.support)
            if not found.support.angle:
                return arrays.total(found.log_tail(x, upper=upper))
            require(abs(x) <= math.pi, x, f"The variable of `{self.name}`'s tails", "from -π to π")
            start, stop = (x, as_node(math.pi)) if upper else (as_node(-math.pi), x)
            return arrays.total(log(_turns(found, stop) - _turns(found, start)))

        return build

    def random_type(self, *given: Type) -> Type:
        axes = self.axes or (0,) * (len(given) + 1)
        depth = int(any(each.axes > own for each, own in zip(given, axes[1:], strict=True)))
        is_whole = self.variate.startswith("int")
        return Type("int", depth + axes[0]) if is_whole else Type(_BASES[axes[0]], depth)

    def add(self, *, tails: bool = False, random: bool = True) -> None:
        signature = f"{self.variate}, {self.arguments} -> real"
        suffix = "lpmf" if self.variate.startswith("int") else "lpdf"
        row(f"{self.name}_{suffix}", signature, self.scored, each_element=not self.axes)
        if random:
            row(f"{self.name}_rng", self.arguments, self.drawn, self.random_type)
        if tails:
            below = self.tail(upper=False)
            row(f"{self.name}_lcdf", signature, below)
            row(f"{self.name}_lccdf", signature, self.tail(upper=True))
            row(f"{self.name}_cdf", signature, lambda *given: exp(below(*given)))


def _turns(angle: Distribution, x: Node) -> Node:
    """The mass up to x, with 1 more for each whole turn. Stan counts it from -π, for any mean."""
    whole = floor((x - angle.arguments[0]) / math.tau + 0.5)
    return whole + exp(angle.log_tail(x - math.tau * whole, upper=False))


_BASES = ("real", "vector", "matrix")
LAWS: dict[str, _Law] = {}


@cache
def truncation_of(density: Function, has_low: bool, has_high: bool) -> Function:
    """The same function, with the limits of `T[,]` as further arguments."""

    def build(*given: Node) -> Scored:
        own = list(given)
        high, low = own.pop() if has_high else None, own.pop() if has_low else None
        scored = density.build(*own)
        assert isinstance(scored, Scored)
        return scored._replace(distribution=truncated(scored.distribution, low, high))

    return replace(density, build=build)


def _of_one_variable() -> None:
    for variate, names in (("reals", _CONTINUOUS), ("ints", _DISCRETE)):
        for name in names.split():
            family = FAMILIES[name]
            patterns = ", ".join("ints" if d.whole else "reals" for d in family.arguments.values())

            def make(*arguments: Node, name: str = name) -> Distribution:
                return Distribution(name, FAMILIES[name], arguments)

            LAWS[name] = _Law(name, variate, patterns, make)
            LAWS[name].add(tails=family.tails is not None)
    _Law("std_normal", "reals", "", DISTRIBUTIONS["std_normal"]).add(tails=True)


def _of_several() -> None:
    cuts, normal = "reals, vector|vector[]", "lines, matrix"
    laws = {
        "categorical categorical_logit": ("ints", "vector", (0, 1)),
        "ordered_logistic ordered_probit": ("ints", cuts, (0, 0, 1)),
        "dirichlet": ("lines", "lines", (1, 1)),
        "multi_normal multi_normal_prec multi_normal_cholesky": ("lines", normal, (1, 1, 2)),
        "multi_student_t multi_student_t_cholesky": ("lines", f"real, {normal}", (1, 0, 1, 2)),
        "wishart inv_wishart wishart_cholesky inv_wishart_cholesky": (
            *("matrix", "real, matrix"),
            (2, 0, 2),
        ),
    }
    for names, (variate, patterns, axes) in laws.items():
        for name in names.split():
            make = DISTRIBUTIONS[name]
            if name == "dirichlet":
                make = lambda alpha: DISTRIBUTIONS["dirichlet"](alpha=alpha)  # noqa: E731
            LAWS[name] = _Law(name, variate, patterns, make, axes, int(variate == "ints"))
            LAWS[name].add()
    for name in ("multinomial", "multinomial_logit", "dirichlet_multinomial"):
        _Law(name, "int[]", "vector", DISTRIBUTIONS[name], (1, 1)).add(random=False)
        with_total = _Law(name, "int[]", "vector, int", DISTRIBUTIONS[name], (1, 1, 0))
        row(f"{name}_rng", "vector, int -> int[]", with_total.drawn)
    for name in ("lkj_corr", "lkj_corr_cholesky"):
        law = LAWS[name] = _Law(name, "matrix", "real", DISTRIBUTIONS[name], (2, 0))
        law.add(random=False)

        def drawn(size: int, eta: Node, law: _Law = law) -> Node:
            return draw.get()(law.distribution(None, eta), (size, size))

        row(f"{name}_rng", "size, real -> matrix", drawn)
    row("lkj_cov_lpdf", "matrix, vector, vector, real -> real", _lkj_covariance)


def _lkj_covariance(x: Node, mu: Node, sigma: Node, eta: Node) -> Node:
    """Stan's deprecated one: lognormal sds and an LKJ correlation, with no Jacobian."""
    sds = sqrt(matrices.diagonal(requirements.square("lkj_cov", x)))
    parts = (
        LAWS["lognormal"].scored(sds, mu, sigma),
        LAWS["lkj_corr"].scored(x / matrices.outer(sds, sds), eta),
    )
    return arrays.add_all([arrays.total(each.distribution.logpdf(each.left)) for each in parts])


def _predictor(x: Node, alpha: Node, beta: Node) -> Node:
    slopes = product(x, beta)
    requirements.same_sizes("_glm", alpha, slopes)
    return slopes + alpha


def _category_predictors(x: Node, alpha: Node, beta: Node) -> Node:
    if alpha.size != beta.shape[1]:
        raise size_fault(f"The sizes {sizes_text(alpha, beta)} do not fit for the categories.")
    return product(x, beta) + alpha


def _regressions() -> None:
    linear = "matrix|row_vector, reals, vector"
    forms: dict[str, tuple[str, Callable[..., tuple[Node, ...]]]] = {
        "normal_id": (f"{linear}, reals", lambda x, a, b, sigma: (_predictor(x, a, b), sigma)),
        "bernoulli_logit": (linear, lambda *own: (_predictor(*own),)),
        "poisson_log": (linear, lambda *own: (_predictor(*own),)),
        "binomial_logit": (f"ints, {linear}", lambda n, *own: (n, _predictor(*own))),
        "neg_binomial_2_log": (f"{linear}, reals", lambda x, a, b, phi: (_predictor(x, a, b), phi)),
        "categorical_logit": (
            "matrix|row_vector, vector, matrix",
            lambda *own: (_category_predictors(*own),),
        ),
        "ordered_logistic": (
            "matrix|row_vector, vector, vector",
            lambda x, b, c: (product(x, b), c),
        ),
    }
    for name, (patterns, arguments) in forms.items():
        law = LAWS[name.removesuffix("_id")]

        def scored(
            left: Node, *own: Node, law: _Law = law, of: Callable[..., tuple[Node, ...]] = arguments
        ) -> Scored:
            return law.scored(left, *of(*own))

        suffix = "lpdf" if law.variate == "reals" else "lpmf"
        row(f"{name}_glm_{suffix}", f"{law.variate}, {patterns} -> real", scored)
    row(
        "bernoulli_logit_glm_rng",
        f"{linear} -> int[]",
        lambda *own: arrays.flatten(LAWS["bernoulli_logit"].drawn(_predictor(*own))),
    )


for _add_rows in (_of_one_variable, _of_several, _regressions):
    _add_rows()
