"""Models put together at random, whose text is also valid NumPy."""

import random

import numpy as np
import pytest
from scipy import special, stats

from tests.engine.language.models import build
from tests.engine.language.references import assert_agrees

WALKERS = 3
NUMPY = vars(np) | {"expit": special.expit, "logsumexp": special.logsumexp}

# A, B and C are earlier values, and K is an axis. Whatever NumPy refuses is drawn again.
FORMS = [
    *["A + B", "A - B", "A * B", "A / (1 + B**2)", "-2 * A", "A + 1.5", "A @ B", "A @ B"],
    *["sin(A)", "tanh(A)", "expit(A)", "log1p(abs(A))", "maximum(A, B)", "logaddexp(A, B)"],
    *["where(A > 0.123, B, C)", "(A < 0.321) * B", "transpose(A)", "reshape(A, (-1, 2))"],
    *["sum(A, axis=K)", "mean(A, axis=K, keepdims=True)", "max(A, axis=K)", "sum(A)"],
    *["logsumexp(A, axis=K)", "prod(cos(A), axis=K)", "cumsum(A, axis=K)"],
    *["concatenate([A, B], axis=K)", "stack([A, B], axis=K)"],
    *["A[I]", "A[I]", "A[I, I]", "A[I, I]", "A[I, I, I]"],
]
SUBSCRIPTS = ["0", "-1", ":", "1:", "::-1", "::2", "None", "...", "picks", "[1, 0]", "keep > 0"]


def generate(seed):
    """Return the statements, the data, and each walker's parameters and values by NumPy."""
    choices, generator = random.Random(seed), np.random.default_rng(seed)

    def shape():
        return tuple(choices.choice([1, 2, 3, 3, 4]) for _ in range(choices.randrange(4)))

    shapes = {f"p{i}": shape() for i in range(3)}
    data = {f"d{i}": generator.normal(size=shape()) for i in range(3)}
    extras = {"picks": np.array([1, 0, -1, 1, 1]), "keep": np.array([1, 0, 1])}
    walkers = [
        data | {name: generator.normal(size=size) for name, size in shapes.items()}
        for _ in range(WALKERS)
    ]
    lines = [f"param {name}[{size}] ~ normal(0, 2)" for name, size in shapes.items()]
    while len(lines) < 20:
        names = list(walkers[0])
        fillings = dict.fromkeys("ABC", names + names[-4:] * 2) | {"K": ["0", "1", "-1", "-2"]}
        fillings["I"] = SUBSCRIPTS
        text = "".join(choices.choice(fillings.get(c, [c])) for c in choices.choice(FORMS))
        try:
            results = [np.asarray(eval(text, NUMPY, walker | extras)) for walker in walkers]
        except (ValueError, IndexError, TypeError):
            continue
        of_a_scalar = "axis" in text and not walkers[0][text.split("(")[-1].strip("[")[:2]].ndim
        if 0 < results[0].size <= 200 and results[0].ndim <= 5 and not of_a_scalar:
            name = chr(ord("a") + len(lines)) + "v"
            lines.append(f"{name} = {text}")
            for walker, result in zip(walkers, results, strict=True):
                walker[name] = result
    return lines, data | extras, walkers


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_a_random_model_agrees_with_numpy(seed, read):
    lines, data, walkers = generate(seed)
    names = [line[:2] for line in lines[3:]]
    lines += [f"target += {name}" for name in names[-4:]]
    lines += [f"0.5 ~ normal({name}, 1 + {name}**2)" for name in names[-8::3]]
    model = build("\n".join(lines), **data)
    position = np.transpose(
        [np.concatenate([np.ravel(w[f"p{i}"]) for i in range(3)]) for w in walkers]
    ).copy()
    label = "\n".join(lines)
    # Alone, a density's steps may be fused; as outputs, each must also be right in itself.
    (density,) = read([model.density], {model.position: position})
    likelihood = [
        sum(w[name].sum() for name in names[-4:])
        + sum(stats.norm.logpdf(0.5, w[n], 1 + w[n] ** 2).sum() for n in names[-8::3])
        for w in walkers
    ]
    prior = stats.norm.logpdf(position, 0, 2).sum(axis=0)
    assert_agrees(density, [prior, likelihood, np.zeros(WALKERS)], label, floor=1e-12)
    found = read([model.named[name] for name in names], {model.position: position})
    for name, values in zip(names, found, strict=True):
        expected = np.stack([walker[name] for walker in walkers], axis=-1)
        assert_agrees(values, expected, f"{name} in\n{label}", floor=1e-12)
