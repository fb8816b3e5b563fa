"""The figures, and the numbers that they show."""

import io
import re

import numpy as np
import pytest
from PIL import Image
from scipy import special
from tilewalk_api.plots.corner import estimate
from tilewalk_api.plots.fit_numbers import fit_panels
from tilewalk_api.plots.style import Scale, shown_range
from tilewalk_engine.common.limits import Limits
from tilewalk_jobs.spec import ModelSpec

from tests.service.harness import LINE_DATA, LINE_MODEL, problem

X = np.arange(10.0)


class GivenChain:
    """One draw, with a walker at each point."""

    def __init__(self, points):
        self._draws = np.array(points, float).T[None, None]
        self.draw_shape = self._draws.shape[1:]

    def __len__(self):
        return 1

    def read(self, rows, values):
        return self._draws[:, :, values]


def panel(model, data, points, x=None):
    compiled = ModelSpec(model=model, data=data).compile(Limits())
    return fit_panels(compiled, GivenChain(points), Limits(), [], x)[0][0]


def test_a_lines_band_is_the_predictive_one_at_the_median_error():
    model = "param m\nparam b\nline = m * x + b\ny ~ normal(line, yerr)"
    found = panel(model, {"x": X[::-1], "y": X, "yerr": 1 + X}, [[2, 1]])
    assert (found.x_label, found.error_name) == ("x", "yerr")
    assert np.array_equal([found.observed, found.errors], [X[::-1], 1 + X[::-1]])
    assert np.allclose(found.points.centre, 2 * X + 1)
    assert np.allclose(found.curve.centre, 2 * found.curve.x + 1)
    widths = (found.curve.limits - found.curve.centre).mean(axis=1)
    assert np.allclose(widths, 6 * np.array([-1.96, -0.994, 0.994, 1.96]), rtol=0.02)


@pytest.mark.parametrize(
    ("line", "x_label", "has_curve"),
    [
        ("y ~ poisson_log(a * x / 9)", "x", True),
        ("y ~ normal(a * (x - mean(x)), 1)", "x", True),
        ("y ~ normal(a * cumsum(x), 1)", "x", False),
        ("y[x > 2] ~ normal(a * z[x > 2], 1)", "z", False),
        ("y ~ normal(a * x + z, 1)", "predicted y", False),
        ("y ~ normal(a, 1 + z)", "row", False),
        ("y ~ normal(a, 1)", "y", False),
        ("y ~ normal(sigma=1 + z, mu=a * x)", "x", True),
        ("y ~ student_t(1 + z, a * x, 1)", "x", True),
        ("y ~ truncated(normal(a * x, 1 + z), -1, 99)", "x", True),
        ("y ~ mixture([0.5, 0.5], [normal(a * x, 1), normal(z, 9)])", "x", True),
        ("y ~ uniform(a - x - 2, a + z + 9)", "predicted y", False),
    ],
)
def test_the_horizontal_axis(line, x_label, has_curve):
    found = panel(f"param a\n{line}", {"x": X, "y": X, "z": X**2}, [[1]])
    assert (found.x_label, found.curve is not None) == (x_label, has_curve)


def test_a_solution_over_decades_has_a_curve_in_even_ratios():
    model = "param k\ndef f(t, y):\n    return -k * y * y\ny ~ normal(ode(f, 1, 0, t), 0.1)"
    curve = panel(
        model, {"t": np.logspace(-2, 4, 9).tolist(), "y": [0] * 9}, np.ones((64, 1))
    ).curve
    assert np.allclose(curve.x, np.logspace(-2, 4, len(curve.x)))
    assert np.allclose(curve.centre, 1 / (1 + curve.x), 1e-5)


def test_a_mask_picks_the_same_rows_of_the_horizontal_axis():
    model = "param a\nkeep = x > 2\ny[keep] ~ normal(a * z[keep], 1)\nkeep = x < 7"
    found = panel(model, {"x": X, "y": X, "z": X**2}, [[1]])
    assert np.array_equal([found.points.x, found.observed], [X[3:] ** 2, X[3:]])


def test_values_with_no_predictor_become_a_histogram():
    found = panel("param a\ny ~ poisson(a)", {"y": np.repeat([0, 1, 2, 3], 25)}, [[1]])
    assert found.observed[:4].tolist() == [25] * 4
    assert np.allclose(found.points.centre[:4], 100 / np.e / np.array([1, 1, 2, 6]), rtol=0.05)


@pytest.mark.parametrize(
    ("quantiles", "text"),
    [
        ((1.498, 1.535, 1.573), "$1.535^{+0.038}_{-0.037}$"),
        ((2459000.49989, 2459000.5, 2459000.50012), "$2459000.50000^{+0.00012}_{-0.00011}$"),
        ((1.88e30, 2e30, 2.13e30), r"$2.00^{+0.13}_{-0.12}\times10^{30}$"),
        ((-1350.0, 20.0, 1250.0), "$0^{+1200}_{-1400}$"),
    ],
)
def test_a_title_is_rounded_to_its_interval(quantiles, text):
    assert estimate(*quantiles) == text


def test_offsets_and_powers_go_into_the_label():
    assert Scale.of(2459000.4996, 2459000.5004).label("t") == "t \u2212 2459000.5 [$10^{-4}$]"
    assert Scale.of(-3, 40) == Scale()


@pytest.mark.parametrize("kind", ["corner", "trace", "fit"])
@pytest.mark.slow
def test_each_figure_in_each_format(server, line_result, kind):
    path = f"/v1/jobs/{line_result.info['id']}/plots/{kind}"
    picture = Image.open(io.BytesIO(server.get(f"{path}.png").content)).convert("L")
    assert min(picture.size) > 500
    assert 0.02 < (np.asarray(picture) < 250).mean() < 0.6
    assert server.get(f"{path}.pdf").content.startswith(b"%PDF")
    assert "`q`" in problem(server.http.get(f"{path}.png?names=q"))["msg"]


def test_awkward_values_and_labels_are_drawn(client, server):
    model = "param a[levels(s)] ~ normal(0, 1)\nderived fixed = 2\nderived gaps = log(a[0])"
    job = client.submit(model, {"s": ["$\\nothing{$", "\\$ \u661f"]}, steps=1)
    path = f"/v1/jobs/{server.finished(job.id)['id']}/plots"
    for figure in ("corner.png", "trace.png"):
        assert server.get(f"{path}/{figure}").content.startswith(b"\x89PNG")
    assert "never vary" in problem(server.http.get(f"{path}/corner.png?names=fixed"))["msg"]
    assert "no `~`" in problem(server.http.get(f"{path}/fit.png"))["msg"]


def test_a_job_with_no_draws_has_no_figure(client, server):
    job = client.submit(LINE_MODEL, LINE_DATA, warmup=10**8).cancel()
    problem(server.http.get(f"/v1/jobs/{job.id}/plots/trace.png"), 409)


def panels(model, data, point, x=None):
    compiled = ModelSpec(model=model, data=data).compile(Limits())
    return fit_panels(compiled, GivenChain([point]), Limits(), [], x)[0]


def test_categories_are_counted_and_their_shares_follow_the_predictor():
    data = {"x": [0, 0, 0, 1, 1], "y": ["low", "high", "low", "high", "high"]}
    model = 'param a\ncodes(y, ["low", "mid", "high"]) ~ ordered_logistic(a * x, [0, 1])'
    counted, low, _, high = panels(model, data, [2])
    assert counted.ticks == ("low", "1", "high")
    assert np.array_equal(counted.observed, [2, 0, 3])
    assert (low.x_label, high.y_label) == ("x", "share of high")
    assert np.allclose([low.observed, high.observed], [[2 / 3, 0], [1 / 3, 1]])
    assert np.allclose(high.points.centre, special.expit([-1, 1]), atol=0.04)


def test_each_observation_has_a_panel_before_any_has_two():
    data = {"x": X, "z": X**2, "y": X, "site": ["a", "b"] * 5}
    model = "param a\ny ~ categorical_logit(a * (x + z)[:, None] * x)\nz ~ std_normal()"
    found = panels(model, data, [0.01])
    assert [each.x_label for each in found] == ["y", *["predicted share"] * 4, "z"]
    model = "param a[2, 10]\ny ~ categorical_logit(a[site])"
    assert panels(model, data, np.zeros(20))[1].ticks == ("a", "b")


def test_censored_rows_are_marked_and_survival_allows_for_them():
    data = {"y": [1, 2, 3, 4, 5], "end": [9, 2, 9, 9, 5], "x": np.arange(5.0)}
    points, survival = panels(
        "param a\ny ~ censored(exponential(exp(a * x)), high=end)", data, [-1]
    )
    assert points.censored.tolist() == [0, 1, 0, 0, 1]
    assert points.points.limits[3, -1] == 5 < points.curve.limits[3, -1]
    expected = np.array([0.8, 0.8, 0.8 * 2 / 3, 0.8 / 3])[survival.points.x.astype(int) - 1]
    assert np.allclose(survival.observed, expected)


def test_a_hidden_markov_model_is_shown_given_its_other_times():
    model = "param a\ny ~ hmm([0.5, 0.5], [[0.99, 0.01], [0.01, 0.99]], normal([0, a], 1))"
    (found,) = panels(model, {"y": [0, 0, None, 0, 20, 0, 0, 20, 20, 20]}, [20])
    assert found.x_label == "row"
    assert np.allclose(found.points.centre[[2, 4, 8]], [0, 0, 20], atol=0.2)


@pytest.mark.parametrize("by", ["site", None])
def test_each_group_has_its_own_curve_over_its_own_range(by):
    data = {"x": X, "y": X, "yerr": np.repeat([1, 3], 5), "site": ["b"] * 5 + ["a"] * 5}
    model = "param m[levels(site)]\ny ~ normal(m[site] * (x - mean(x)), yerr)"
    compiled = ModelSpec(model=model, data=data).compile(Limits())
    (found,), _ = fit_panels(compiled, GivenChain([[2, -1]]), Limits(), [], by=by)
    assert (found.x_label, [group.name for group in found.groups]) == ("x", ["a", "b"])
    for group, rows, slope, error in zip(
        found.groups, (X[5:], X[:5]), (2, -1), (3, 1), strict=True
    ):
        assert np.array_equal(group.observed, rows)
        assert np.array_equal(group.curve.x[[0, -1]], rows[[0, -1]])
        assert np.allclose(group.curve.centre, slope * (group.curve.x - 4.5))
        assert np.mean(group.curve.limits[2] - group.curve.centre) == pytest.approx(error, rel=0.03)


def test_an_axis_of_text_has_its_labels():
    data = {"y": [1, 2, 3], "site": ["south", "north", "south"]}
    found = panel("param a[levels(site)]\ny ~ normal(a[site], 1)", data, [[2, 1]], x="site")
    assert (found.ticks, found.observed.tolist()) == (("north", "south", "south"), [2, 1, 3])


def svg_texts(content):
    """Matplotlib draws glyphs, and keeps each text in a comment."""
    return re.findall(r"<!-- (.*?) -->", content.decode())


def test_a_forest_has_the_users_labels_and_says_that_it_is_a_prior(client, server, tmp_path):
    model = "param s ~ halfnormal(1)\nparam a[levels(site)] ~ normal(0, 1)"
    result = client.submit(model, {"site": ["north", "south"]}, prior_only=True).wait()
    labels = {"a": r"$\alpha$", "a[south]": "S"}
    result.plot("forest", path := tmp_path / "a.svg", labels=labels, units={"a": "km"})
    texts = svg_texts(path.read_bytes())
    assert {"north", "S", r"$\alpha$ [km]"} <= set(texts)
    assert any(text.startswith("Prior only") for text in texts)
    for label, words in {
        "aa=x": "Did you mean",
        r"a=$\nothing$": "Unknown symbol",
        "a=5$": "not closed",
        r"a=$x\hspace{99999}y$": "larger than a page",
        "a": "NAME=TEXT",
    }.items():
        reply = server.http.get(
            f"/v1/jobs/{result.info['id']}/plots/trace.png", params={"label": label}
        )
        assert words in problem(reply)["msg"]


@pytest.mark.parametrize("span", [(-1.7e308, 1.7e308), (1.7e308, 1.7001e308), (0, 5e-320)])
def test_any_span_of_floats_has_an_axis(span):
    with np.errstate(over="ignore"):
        ends = Scale.of(*span).apply(np.array(shown_range(np.array(span))))
    assert -1e5 < ends[0] < ends[1] < 1e5


@pytest.mark.long
def test_walkers_that_ran_to_the_largest_floats_are_drawn(server):
    spec = {"model": "param a\nparam b\ny ~ normal(a + b, 1)", "data": {"y": [1, 2, 3, 2.5]}}
    job_id = server.run(spec | {"sampler": {"seed": 5, "steps": 20_000, "warmup": 0}})
    assert np.abs(server.arrays(job_id, thin=100)["chain"]).max() > 1e307
    for kind in ("corner", "trace", "fit", "forest"):
        assert "Not converged." in " ".join(
            svg_texts(server.get(f"/v1/jobs/{job_id}/plots/{kind}.svg").content)
        )
