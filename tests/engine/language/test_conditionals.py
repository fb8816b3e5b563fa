"""A `multi_normal`'s density for one element, given the rest."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.graph.node import building

from tests.engine.language.models import build
from tests.engine.language.references import assert_agrees


@pytest.mark.parametrize("cov", ["cov", "cov + 0 * a", "stack([cov, cov]) + 0 * a", "[cov, cov]"])
def test_it_is_the_joint_density_over_that_of_the_rest(cov, read):
    generator = np.random.default_rng(1)
    root, y = generator.normal(size=(4, 6)), generator.normal(size=(2, 4))
    matrix = root @ root.T
    model = build(f"param a\ny ~ multi_normal(a, {cov})", y=y, cov=matrix)
    with building():
        node = model.terms[0].distribution.log_conditionals(model.terms[0].left)

    def density(kept):
        return stats.multivariate_normal(None, matrix[np.ix_(kept, kept)]).logpdf(y[:, kept] - 0.3)

    expected = [density(range(4)) - density(np.delete(range(4), k)) for k in range(4)]
    assert_agrees(read([node], {model.position: np.array([[0.3]])})[0][..., 0].T, expected)
