"""Hidden Markov models, against sums over every path."""

import itertools

import numpy as np
import pytest
from scipy import special, stats
from tilewalk_engine.graph.node import building, in_order
from tilewalk_engine.graph.scan import scans_in

from tests.engine.fitting import fit
from tests.engine.language.models import build, fault
from tests.engine.language.references import assert_agrees
from tests.engine.language.test_outcomes import has_shares, known, replicates

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

GENERATOR = np.random.default_rng(4)
MU, Y = np.array([-1, 0.5, 2]), np.array([[0.3, -2, np.nan, 2.5], [np.nan, 90, 1, 0]])
INITIAL = np.array([[0.2, 0.3, 0.5], [1, 0, 0]])
TRANSITIONS = {
    "fixed": GENERATOR.dirichlet([2, 2, 2], 3),
    "changing": GENERATOR.dirichlet([2, 2, 2], (4, 3)),
    "by series": GENERATOR.dirichlet([2, 2, 2], (2, 1, 3)),
    "one way": np.array([[0.7, 0.3, 0], [0, 0.6, 0.4], [0, 0, 1]]),
}
PATHS, TIMES = np.array(list(itertools.product(range(3), repeat=4))), np.arange(4)


def path_weights(transition, y):
    """In logarithms, for each series and path."""
    steps = np.broadcast_to(transition, (2, 4, 3, 3))[:, TIMES[1:], PATHS[:, :-1], PATHS[:, 1:]]
    seen = np.nansum(stats.norm.logpdf(y[:, None], MU[PATHS]), -1)
    return np.log(INITIAL[:, PATHS[:, 0]]) + np.log(steps).sum(-1) + seen


@pytest.mark.parametrize("kind", TRANSITIONS)
@pytest.mark.parametrize(
    "read", ["numpy", pytest.param("kernel", marks=pytest.mark.long)], indirect=True
)
def test_density_conditionals_states_and_paths(kind, read):
    transition = TRANSITIONS[kind]
    model = build(
        "param mu[3] ~ normal(0, 1)\nchain = hmm(initial, transition, normal(mu, 1))\ny ~ chain\n"
        "states = state_probabilities(chain, y)\nways = logpdf(hidden_states(chain, y), paths)",
        y=Y,
        initial=INITIAL,
        transition=transition,
        paths=PATHS[:, None],
    )
    term = model.terms[1]
    with building():
        conditionals = term.distribution.log_conditionals(term.left)
    outputs = [term.elements, conditionals, model.named["states"], model.named["ways"]]
    density, each, states, ways = (x[..., 0] for x in read(outputs, {model.position: MU[:, None]}))
    weights = path_weights(transition, Y)
    total = special.logsumexp(weights, 1)
    rest = [
        special.logsumexp(path_weights(transition, np.where(t == TIMES, np.nan, Y)), 1)
        for t in TIMES
    ]
    assert_agrees(density, total)
    assert_agrees(each, (total - rest).T, floor=1e-11)
    assert_agrees(ways, weights.T - total, floor=1e-11)
    assert_agrees(states, np.einsum("ps,ptk->stk", np.exp(weights.T - total), np.eye(3)[PATHS]))


@pytest.mark.parametrize("kind", TRANSITIONS)
def test_drawn_paths_and_replicates_have_their_chances(kind):
    data = {"initial": INITIAL, "transition": TRANSITIONS[kind], "mu": MU}
    model = build(
        "param a in (0, 1)\n"
        "zeros((2, 4)) ~ hidden_states(hmm(initial, transition, normal(mu, 1)), y)",
        y=Y,
        **data,
    )
    paths = model.terms[0].distribution
    values = [argument.value[..., None] for argument in paths.arguments]
    drawn = paths.draw(np.random.default_rng(0), (2, 4, 3000), *values).transpose(0, 2, 1)
    shown = replicates("hmm(initial, transition, categorical(eye(3)))", np.zeros((2, 4)), **data)
    for found, y in ((drawn, Y), (shown.swapaxes(0, 1), Y * np.nan)):
        chances = special.softmax(path_weights(TRANSITIONS[kind], y), 1)
        assert all(map(has_shares, found @ [27, 9, 3, 1], chances))


@pytest.mark.parametrize("back", ["0", "0 * a", "1e-320"])
def test_a_state_that_long_seemed_impossible_is_not_lost(back, compute):
    y = np.repeat([30.0, 0], [10, 11])  # each point favours one state by 450
    chain = f"hmm([1, 0], [[a, 1 - a], [{back}, 1]], normal([0, 30], 1))"
    steps, weights = np.log([[0.5, 0.5], [eval(back, {"a": 0.5}), 1]]), np.log([1, 0])
    for t, value in enumerate(y):
        weights = special.logsumexp(weights[:, None] + steps, 0) if t else weights
        weights = weights + stats.norm.logpdf(value, [0, 30])
    (found,) = compute([f"logpdf({chain}, y)"], {"a": [0.5]}, y=y)
    assert_agrees(found[0], special.logsumexp(weights))


def test_an_ordinary_chain_needs_no_logarithm_in_its_recursion():
    model = build(
        "param moves[3, 3] in simplex\ny ~ hmm(moves[0], moves, normal(mu, 1))", y=Y, mu=MU
    )
    (scan,) = [scan for node in in_order([model.density]) for scan in scans_in(node)]
    assert {node.operation for node in scan.nodes}.isdisjoint({"log", "exp"})


def test_a_chain_that_is_not_valid_has_no_states():
    chain = "hmm([0.5, 0.5], [[0.9, 0.3], [0.1, 0.7]], normal([0, 1], 1))"
    assert np.isnan(known(f"state_probabilities({chain}, [0, 1])")).all()


@pytest.mark.long
def test_derived_paths_visit_states_as_often_as_their_probabilities_say():
    text = (
        "param mu ~ normal(2, 0.3)\ny ~ chain\nderived chance = state_probabilities(chain, y)[:, 1]"
        "\nderived path = draw(hidden_states(chain, y))"
    ).replace("chain", "hmm([0.5, 0.5], [[0.9, 0.1], [0.3, 0.7]], normal([0, mu], 1))")
    chance, path = np.split(fit(text, {"y": [0, 1.5, None, 2]}).samples[:, 1:], 2, axis=1)
    errors = np.sqrt((chance * (1 - chance)).sum(0))
    assert (abs((path - chance).sum(0)) < 5 * errors).all()


def test_states_may_be_listed():
    written = "logpdf(hmm([0.4, 0.6], [[0.9, 0.1], [0.3, 0.7]], {}), [0, 3, 0])"
    listed = known(written.format("[poisson(0), poisson([1, 2, 3])]"))
    assert_agrees(listed, known(written.format("poisson([[0, 1], [0, 2], [0, 3]])")))


def test_one_time_impossible_series_text_and_loops():
    chain = "hmm([0.4, 0.6], {}, uniform([0, 2], [1, 4]))"
    for transition in ("eye(2)", "ones((2, 2)) / 2"):
        assert_agrees(known(f"exp(logpdf({chain.format(transition)}, [3]))"), 0.3)
        assert known(f"logpdf({chain.format(transition)}, [3, 1.5, 3])") == -np.inf
    text = (
        "param a in (0, 1)\nfor i in range(2):\n"
        "  y[i] ~ hmm([0.5, 0.5], eye(2), categorical([[0.1, 0.9], [1, 0]]))"
    )
    model = build(text, y=[["wet", None, "dry"], ["dry", "dry", "dry"]])
    assert_agrees(np.exp(model.terms[0].elements.value), [0.045, 0.5005])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y ~ hmm(p, p, normal(p, a))", "square matrix"),
        ("y ~ hmm([1], eye(2), normal(p, a))", "each of the 2 states"),
        ("y ~ hmm(p, eye(2), normal(y, a))", "`mu + b * x[:, None]`"),
        (
            "y ~ hmm(p, [[0.9, 0.3], [0.1, 0.7]], normal(p, a))",
            "`sum(transition, axis=-1)[0]` is 1.2",
        ),
        ("param m[2, 2] in (0, 1)\ny ~ hmm(p, m, normal(p, a))", "`in simplex`"),
        ("y[0] ~ hmm(p, eye(2), normal(p, a))", "of a series"),
        ("y - 2 ~ hmm(p, eye(2), poisson(a * p))", "is -1"),
        ("y - 1 ~ hmm(p, eye(2), gamma(p, a))", "above 0"),
        ("y ~ hmm(p, eye(2), normal(a * p + gap[:, None], 1))", "`gap[1]` is missing"),
        ("b = state_probabilities(normal(a, 1), y)", "needs an `hmm(...)`"),
        (
            "for i in range(2):\n  target += logpdf(hmm(p, eye(2), normal(p, i + a)), y)",
            "follow `~`",
        ),
    ],
)
def test_faults(line, words):
    data = {"y": [1, 2, 3], "p": [0.5, 0.5], "gap": [0, None, 1]}
    assert words in fault(f"param a in (0, 1)\n{line}", **data).message
