"""The densities of processes in time or space, which are no rows of the shared catalogue."""

import math
from collections.abc import Callable

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.batching import Batching
from tilewalk_engine.graph.maths import exp, log, sin, sqrt, square, where
from tilewalk_engine.graph.node import Node, as_node, make
from tilewalk_engine.languages.stan.library import requirements
from tilewalk_engine.languages.stan.library.containers import column
from tilewalk_engine.languages.stan.library.linear_algebra import product, symmetric
from tilewalk_engine.languages.stan.library.probability import LAWS, draw
from tilewalk_engine.languages.stan.library.requirements import (
    require,
    simplex,
    size_fault,
    sizes_text,
)
from tilewalk_engine.languages.stan.library.table import row
from tilewalk_engine.model.distributions import hmm


def _several_processes(name: str) -> Callable[..., Node]:
    """Each row is a Gaussian process with the one kernel, and its own inverse scale."""

    def build(rows: Node, kernel: Node, weights: Node) -> Node:
        if weights.size != rows.shape[0]:
            raise size_fault(f"The sizes {sizes_text(rows, weights)} do not fit for `multi_gp`.")
        require(weights > 0, weights, "Each weight of `multi_gp`", "above 0")
        logarithms = 0.5 * arrays.total(log(weights)) * arrays.count(rows.shape[1])
        scaled = rows * column(sqrt(weights))
        found = LAWS[name].distribution(scaled, arrays.filled(rows.shape[1:], 0), kernel)
        return arrays.total(found.logpdf(scaled)) + logarithms

    return build


def _chain(log_omega: Node, transition: Node, initial: Node) -> hmm.Weighted:
    """Stan has a row for each state, and a column for each time."""
    if {*transition.shape, initial.size} != {log_omega.shape[0]} or not log_omega.size:
        sizes = sizes_text(log_omega, transition, initial)
        raise size_fault(f"The sizes {sizes} do not fit for a hidden Markov model.")
    for shares in (transition, initial):
        simplex("Each row of an `hmm`'s `Gamma`, and its `rho`,", shares)
    return hmm.Weighted(matrices.transposed(log_omega), initial, transition)


def _hidden_states(*given: Node) -> Node:
    paths = _chain(*given).paths()
    return draw.get()(paths, given[0].shape[1:]) + 1


def _wiener(y: Node, alpha: Node, tau: Node, beta: Node, delta: Node, *spread: Node) -> Node:
    """At the upper boundary, by the two series of Navarro and Fuss (2009, J. Math. Psych. 53)."""
    requirements.same_sizes("wiener", y, alpha, tau, beta, delta, *spread)
    require(alpha > 0, alpha, "`wiener`'s `alpha`", "above 0")
    require((beta >= 0) & (beta <= 1), beta, "`wiener`'s `beta`", "from 0 to 1")
    require((y > tau) & (tau > 0), y, "The variable of `wiener`", "above `tau`, and that above 0")
    t, w = (y - tau) / square(alpha), 1 - beta
    # On each side of t = 0.5, these terms leave out less than the rounding error.
    early = arrays.add_all([(w + 2 * k) * exp(-2 * k * (w + k) / t) for k in range(-3, 4)])
    decay = -0.5 * math.pi**2 * t
    late = arrays.add_all(
        [k * exp((k * k - 1) * decay) * sin(k * math.pi * w) for k in range(1, 6)]
    )
    early = log(early) - 0.5 * (square(w) / t + math.log(math.tau)) - 1.5 * log(t)
    series = where(t < 0.5, early, log(math.pi * late) + decay)
    drift = delta * (alpha * w - 0.5 * delta * (y - tau))
    for sd in spread:  # of the drift between trials, which is integrated out
        require(sd >= 0, sd, "`wiener`'s `var_delta`", "0 or more")
        widening = 1 + square(sd) * (y - tau)
        drift = (drift + 0.5 * square(sd * alpha * w)) / widening - 0.5 * log(widening)
    return arrays.total(series + drift - 2 * log(alpha))


def _wiener_of_seven(*given: Node) -> Node:
    if any(each.value is None or each.value.any() for each in given[6:8]):
        message = "Tilewalk has Stan's `wiener` only where `var_beta` and `var_tau` are 0."
        raise Fault("unsupported", message)
    return _wiener(*given[:6])


def _dynamic_linear(y: Node, f: Node, g: Node, v: Node, w: Node, m0: Node, c0: Node) -> Node:
    """By the Kalman filter. `y` has a column for each time."""
    (seen, times), hidden = y.shape, m0.size
    v = v if v.ndim == 2 else where(matrices.identity(v.size), v, 0)
    squares = {g.shape, w.shape, c0.shape}
    if (f.shape, v.shape, squares) != ((hidden, seen), (seen, seen), {(hidden, hidden)}):
        sizes = sizes_text(y, f, g, v, w, m0, c0)
        raise size_fault(f"The sizes {sizes} do not fit for `gaussian_dlm_obs`.")
    if any(each.loop for each in (y, f, g, v, w, m0, c0)):
        raise Fault("unsupported", "`gaussian_dlm_obs` cannot be in this loop.")
    if not y.size:
        return as_node(0)
    for covariance in (v, w, c0):
        symmetric("Each covariance of `gaussian_dlm_obs`", covariance)
    loop, recurrences = Loop(None, np.array([0, times])), Batching(lambda _: None).recurrences
    firsts = (arrays.filled((), 0), m0, c0)
    total, mean, spread = states = [*map(loop.state_like, firsts)]
    mean, spread = product(g, mean), product(product(g, spread), matrices.transposed(g)) + w
    shared = product(matrices.transposed(f), spread)
    lower = matrices.cholesky(product(shared, f) + v)
    error = make("take", y, loop.row(np.arange(y.size).reshape(y.shape).T)) - product(mean, f)
    scaled = matrices.solve_vectors(lower, error, "lower")
    gain = matrices.solve(lower, shared, "lower")
    followers = (
        total - matrices.log_diagonal(lower) - 0.5 * arrays.reduce("add", square(scaled)),
        mean + product(scaled, gain),
        spread - product(matrices.transposed(gain), gain),
    )
    last, *_ = map(recurrences.carry, states, firsts, followers)
    return recurrences.result(last) - 0.5 * math.log(math.tau) * arrays.count(y.size)


def _add_rows() -> None:
    five = "reals, " * 5
    row("wiener_lpdf", f"{five} -> real; {five} reals -> real", _wiener)
    row("wiener_lpdf", f"{five} reals, real -> real", lambda *given: _wiener(*given[:6]))
    row("wiener_lpdf", f"{five} reals, reals, reals, ... -> real", _wiener_of_seven)
    filtered = "matrix, matrix, matrix, matrix|vector, matrix, vector, matrix -> real"
    row("gaussian_dlm_obs_lpdf", filtered, _dynamic_linear)
    for suffix in ("", "_cholesky"):
        build = _several_processes(f"multi_normal{suffix}")
        row(f"multi_gp{suffix}_lpdf", "matrix, matrix, vector -> real", build)
    chain = "matrix, matrix, vector"
    row("hmm_marginal", f"{chain} -> real", lambda *given: _chain(*given).log_density())
    row(
        "hmm_hidden_state_prob",
        f"{chain} -> matrix",
        lambda *given: matrices.transposed(_chain(*given).probabilities()),
    )
    row("hmm_latent_rng", f"{chain} -> int[]", _hidden_states)


_add_rows()
