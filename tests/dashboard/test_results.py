"""A job's page and the comparison show what is so."""

import re

import numpy as np
import pytest
import tilewalk
from playwright.sync_api import expect

from tests.dashboard.browsing import PHONE, job_on
from tests.service.harness import line, slow


def centres(tab):
    return [np.average(trace["x"], weights=trace["y"]) for trace in tab.plotted("Marginals")]


def compare(tab, *job_ids, value=""):
    return tab.open(
        "compare?" + "&".join(f"job={job}" for job in job_ids) + (value and f"&value={value}")
    )


@pytest.mark.slow
def test_quantiles_keep_their_digits_under_a_long_tail(tab, server):
    job_id = server.run(
        {"model": "param s ~ halfcauchy(0.05)", "sampler": {"seed": 1, "steps": 2000}}
    )
    tab.open(f"jobs/{job_id}")
    cells = tab.part("Summary").get_by_role("cell")
    expect(cells).to_have_count(10)
    exact = server.summary(job_id)["parameters"]["s"]
    assert exact["sd"] > 10 * exact["q50"]
    shown = [float(text) for text in cells.all_inner_texts()[3:6]]
    assert shown == pytest.approx([exact[key] for key in ("q05", "q16", "q50")], rel=0.02)


@pytest.mark.slow
def test_elements_are_matched_by_label_and_the_choice_outlasts_a_new_job(tab, server):
    def run(name, **means):
        model = "param bias[levels(lab)] ~ normal(0, 100)\ny ~ normal(bias[lab], 0.1)"
        return server.run(
            {"name": name, "model": model, "data": {"lab": list(means), "y": list(means.values())}}
        )

    whole, _ = run("all labs", Aarhus=1, Bern=2, Cork=3), run("no Aarhus", Bern=2, Cork=3)
    page = compare(tab, whole, value="bias[Bern]")
    expect(tab.plot("Marginals").locator(".trace")).to_have_count(1)
    page.get_by_role("button", name="+ no Aarhus").click()
    expect(tab.plot("Marginals").locator(".trace")).to_have_count(2)
    expect(tab.plot("Marginals")).to_have_accessible_name("Marginal posteriors of bias[Bern]")
    assert centres(tab) == pytest.approx([2, 2], abs=0.05)


@pytest.mark.slow
def test_a_stan_vector_is_matched_with_one_that_counts_from_zero(tab, server):
    own = server.run({"model": "param b[2] ~ normal([1, 5], 0.1)"})
    program = "parameters { vector[2] b; }\nmodel { b ~ normal([1, 5]', 0.1); }"
    compare(tab, server.run({"model": program, "language": "stan"}), own)
    assert centres(tab) == pytest.approx([1, 1, 5, 5], abs=0.05)


@pytest.mark.slow
def test_angles_on_both_sides_of_the_cut_overlap(tab, server):
    model = "param phi in circle(-pi, pi) ~ von_mises({}, 100)"
    compare(tab, *(server.run({"model": model.format(middle)}) for middle in (3.1, -3.1)))
    assert centres(tab) == pytest.approx([3.1, 2 * np.pi - 3.1], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["y ~ normal(a, 1)", "target += -0.5 * (y - a)**2"])
def test_only_jobs_with_the_same_data_have_a_bayes_factor(tab, server, likelihood):
    def run(width, y):
        model = f"param a ~ normal(0, {width})\n{likelihood}"
        sampler = {"seed": 1, "evidence": "always"}
        return server.run({"name": "fit", "model": model, "data": {"y": y}, "sampler": sampler})

    first, edit, other = run(1, [1, 2]), run(9, [2, 1]), run(1, [1, 3])
    page = compare(tab, first, other)
    expect(page.get_by_text("there is no Bayes factor")).to_be_visible()
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["\N{EN DASH}"] * 2)

    compare(tab, first, edit)
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["highest", re.compile("±")])
    told_apart = [
        re.compile(rf"fit \({job[:8]}\).*normal\(0, {width}\)")
        for job, width in [(first, 1), (edit, 9)]
    ]
    expect(page.locator("td.job")).to_have_text(told_apart)


@pytest.mark.slow
def test_an_outside_likelihood_outlasts_an_edit_and_its_data_is_not_taken_as_known(tab, server):
    def likelihood(a):
        return -0.5 * (a - 1) ** 2

    with tilewalk.Client(server.url) as client:
        options = {"evidence": "always", "target_ess": 200, "seed": 1}
        first = client.submit("param a ~ normal(0, 5)", likelihood=likelihood, **options)
        first.wait()
        page = tab.open(f"new?from={first.id}")
        expect(tab.part("Model")).to_contain_text("Your own code adds a likelihood")
        tab.press("Run")
        second = client.job(job_on(page))
        expect(tab.part("Verdict")).to_contain_text(f"tilewalk evaluate {second.id}")
        second.evaluate(lambda a: likelihood(a + 3))
    compare(tab, first.id, second.id)
    expect(page.get_by_text("do not all say which values they observe")).to_be_visible()
    tab.open(f"new?from={first.id}")
    tab.press("Leave it out")
    tab.press("Run")
    assert server.get(f"/v1/jobs/{job_on(page)}/spec").json().get("likelihood") is None


@pytest.mark.slow
def test_groups_have_their_own_curves_and_a_prior_is_marked_wherever_it_is_listed(tab, server):
    model = "param m[levels(site)] ~ normal(0, 5)\ny ~ normal(m[site] * x, 0.1)"
    x = [1, 2, 3, 4] * 2
    data = {"site": ["up"] * 4 + ["<b>down"] * 4, "x": x, "y": [1, 2, 3, 4, -2, -4, -6, -8]}
    spec = {"model": model, "data": data, "group": "marked"}
    fitted, prior = server.run(spec), server.run(spec | {"sampler": {"prior_only": True}})
    page = tab.open(f"jobs/{fitted}")
    traces = [trace for trace in tab.plotted("Fit against the data") if trace["yaxis"] == "y"]
    curves = [trace for trace in traces if trace.get("line", {}).get("width")]
    assert [curve["y"][-1] for curve in curves] == pytest.approx([-8, 4], abs=0.05)
    key = page.get_by_label("Colours of site")
    expect(key).to_have_text("site<b>downup")
    swatches = key.locator(".swatch").evaluate_all(
        "all => all.map(each => getComputedStyle(each).backgroundColor)"
    )
    colours = [curve["line"]["color"] for curve in curves]
    assert colours == [f"rgba({text[4:-1].replace(' ', '')}, 1)" for text in swatches]
    for address in (f"jobs/{prior}", "jobs?group=marked", f"compare?job={fitted}&job={prior}"):
        tab.open("lab")
        expect(tab.part("Devices")).to_be_visible()
        expect(tab.open(address).get_by_text("Prior only", exact=True)).to_have_count(1)


@pytest.mark.slow
def test_both_pickers_agree_and_figures_are_downloaded_with_their_choice(tab, server):
    job_id = server.run({"model": "param v[5] ~ normal(0, 1)"})
    page = tab.open(f"jobs/{job_id}")
    parts = [tab.part("Traces"), tab.part("Corner plot")]
    for part in parts:
        part.get_by_text("Choose values").click()
        expect(part.get_by_role("checkbox", checked=True)).to_have_count(5)
    for name, used, other in [("v[0]", *parts), ("v[2]", *parts[::-1])]:
        used.get_by_role("checkbox", name=name).uncheck()
        expect(other.get_by_role("checkbox", name=name)).not_to_be_checked()
    tab.press("Download")
    for title, kind in [("Corner plot", "corner"), ("Traces", "trace"), ("Forest", "forest")]:
        saved = tab.saved("PNG", page.get_by_role("dialog").get_by_role("group", name=title))
        figure = server.get(f"/v1/jobs/{job_id}/plots/{kind}.png", names="v[1],v[3],v[4]")
        assert saved.path().read_bytes() == figure.content


@pytest.mark.slow
def test_a_job_that_runs_out_of_time_goes_on_each_time_that_it_is_extended(tab, server):
    server.run(slow(steps=2))  # or a busy machine would spend each turn on compiling
    job_id = server.run(slow(steps=1_000_000, max_seconds=0.3))
    page = tab.open(f"jobs/{job_id}")
    for _ in range(3):
        steps = server.finished(job_id)["progress"]["steps"]
        expect(tab.part("Verdict")).to_contain_text(f"After {steps:,} step")
        tab.press("Extend")
        expect(page.get_by_label("Amount")).to_have_value("1000000")
        page.get_by_label("Amount").press("Enter")
        expect(page.get_by_role("dialog")).to_have_count(0)
        assert server.finished(job_id)["progress"]["steps"] > steps


@pytest.mark.slow
def test_the_verdict_follows_a_drain_a_cancel_and_an_extension(tab, server):
    def extend():
        tab.press("Extend")
        tab.press("Extend", tab.page.get_by_role("dialog"))
        expect(headline).to_have_text("Queued")

    device = "/v1/devices/" + server.get("/v1/devices").json()["devices"][0]["name"]
    converged, running = (
        server.run(line()),
        server.submit(slow(steps=1_000_000, max_seconds=120, target_ess=1e9)),
    )
    verdict = tab.part("Verdict")
    headline = verdict.get_by_role("heading")
    try:
        server.advanced(running)
        tab.open(f"jobs/{running}")
        expect(verdict).to_contain_text("left")
        server.http.post(f"{device}/drain")
        expect(headline).to_have_text("Paused")
        expect(verdict).to_contain_text("An admin has drained the cpu device")
        expect(verdict).not_to_contain_text("left")
        server.http.post(f"{device}/enable")
        expect(headline).to_have_text("Running")

        tab.press("Cancel")
        expect(verdict).to_contain_text("was cancelled")
        server.http.post(f"{device}/drain")
        extend()
        expect(verdict).not_to_contain_text("cancelled")

        tab.open(f"jobs/{converged}")
        expect(headline).to_have_text("Converged")
        extend()
        tab.press("Cancel")
        expect(headline).to_have_text("Cancelled, but converged")
        expect(verdict).to_contain_text("at least 4,000 effective draws")
    finally:
        server.http.delete(f"/v1/jobs/{running}")
        server.http.post(f"{device}/enable")


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [{"seed": 1}, {"seed": 2, "steps": 3000, "moves": "stretch"}])
def test_walkers_that_ran_away_give_plots_or_a_sentence(tab, server, sampler):
    model = "param a\nparam b\ny ~ normal(a + b, 1)"
    job_id = server.run({"model": model, "data": {"y": [1, 2, 3]}, "sampler": sampler})
    tab.open(f"jobs/{job_id}")
    for title in ("Traces", "Corner plot", "Fit against the data"):
        expect(tab.part(title).locator(".trace, p.state:not(.loading)").first).to_be_attached()
    if "steps" in sampler:
        expect(tab.part("Corner plot")).to_contain_text("too large to plot")
    compare(tab, job_id)
    tab.plot("Marginals")
    for kind in ("corner", "trace", "fit"):
        assert server.http.get(f"/v1/jobs/{job_id}/plots/{kind}.png").status_code < 500


@pytest.mark.slow
def test_long_names_can_be_told_apart_on_a_phone(new_tab, server):
    names = [
        f"amplitude_of_the_{which}_harmonic_in_volts" for which in ("first", "second", "third")
    ]
    job_id = server.run({"model": "\n".join(f"param {name} ~ normal(0, 1)" for name in names)})
    tab = new_tab(server.url, viewport=PHONE)
    page = tab.open(f"jobs/{job_id}")
    for title in ("Traces", "Corner plot"):
        for which in ("first", "second", "third"):
            expect(tab.plot(title)).to_contain_text(which)
    assert (
        page.locator("td.value").evaluate_all("all => all.map(c => c.scrollWidth > c.clientWidth)")
        == [False] * 3
    )
    assert not tab.scrolls_sideways()


@pytest.mark.slow
def test_back_returns_to_the_ticks_and_the_place_in_the_list(tab, server):
    for number in range(25):
        last = server.submit(line(steps=2, warmup=0) | {"name": f"row {number}", "group": "back"})
    server.finished(last)
    page = tab.open("jobs?group=back")
    for name in ("row 1", "row 2"):
        page.get_by_label(f"Select {name}", exact=True).check()
    top = page.evaluate("scrollY")
    assert top > 0
    page.get_by_role("link", name="Compare 2 selected").click()
    expect(page.get_by_label("Compared jobs")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(2)
    page.wait_for_function(f"() => Math.abs(scrollY - {top}) < 2")
