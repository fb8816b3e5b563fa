"""The cookbook's everyday analyses converge at default settings, and recover what was simulated."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.model.names import element_names

from benchmarks.analyses.analysis import analyses
from tests.engine.fitting import fit


@pytest.mark.long
@pytest.mark.parametrize("analysis", analyses(), ids=lambda analysis: analysis.name)
def test_it_recovers_its_truth(analysis):
    data, truth = analysis.simulate(np.random.default_rng(1))
    result = fit(analysis.model, data, threads=2)
    assert result.report.converged, result.warnings
    scores = {
        element: abs(result[element]["mean"] - value) / result[element]["sd"]
        for name, values in truth.items()
        for element, value in zip(
            element_names(name, np.shape(values)), np.ravel(values), strict=True
        )
        if result[element]["sd"]
    }
    # A sound posterior fails one time in a thousand, however many values it has.
    assert max(scores.values()) < stats.norm.isf(0.0005 / len(scores)), scores
