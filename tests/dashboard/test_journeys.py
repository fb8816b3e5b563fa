"""What a scientist does in the dashboard, in a real browser."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import PHONE, job_on
from tests.service.harness import LINE_DATA, LINE_POSTERIOR, endless, line

MARKUP = '<img src=x onerror="alert(1)"><b>%{x}</b>&amp;'
LINE_CSV = "x,Flux (Jy)\n" + "".join(f"{x},{y}\n" for x, y in zip(*LINE_DATA.values(), strict=True))


def summary_row(tab, name):
    row = tab.part("Summary").get_by_role("row").filter(has=tab.page.get_by_text(name, exact=True))
    expect(row).to_be_visible()
    cells = row.get_by_role("cell").all_inner_texts()[1:3]
    return [float(cell.replace("\N{MINUS SIGN}", "-")) for cell in cells]


def drop(page, name, text):
    transfer = page.evaluate_handle(
        """([name, text]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([text], name));
            return transfer;
        }""",
        [name, text],
    )
    page.get_by_text("Drop a data file").dispatch_event("drop", {"dataTransfer": transfer})


def test_a_first_visit_goes_from_an_example_to_a_corner_plot_by_keyboard(tab, server):
    page = tab.open("jobs?group=nothing-yet")
    expect(page.get_by_text("No jobs match")).to_be_visible()

    def reach(text):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent").startswith(text):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {text}")

    reach("New job")
    expect(tab.part("Start from an example").get_by_role("button").first).to_be_visible()
    reach("Line")
    expect(page.get_by_text("No faults")).to_be_visible()
    expect(page.get_by_label("Steps", exact=True)).to_be_hidden()
    reach("Run")
    job_id = job_on(page)
    expect(tab.part("Verdict").get_by_role("heading")).to_have_text("Converged")
    expect(tab.part("Corner plot")).to_contain_text("Contours hold")
    corner = tab.plot("Corner plot")
    expect(corner).to_contain_text("scatter")
    assert tab.plotted("Fit against the data")
    expect(tab.part("Model")).to_contain_text("y ~ normal(line")

    # Dragging across the first histogram zooms its whole column.
    def first_range():
        return corner.locator(".plot").evaluate("plot => plot.layout.xaxis.range")

    slope = server.summary(job_id)["parameters"]["m"]
    low, high = first_range()
    assert low < slope["q05"] < slope["q95"] < high
    panel = corner.locator(".nsewdrag").first
    box = panel.bounding_box()
    start, end = ({"x": box["width"] * share, "y": box["height"] / 2} for share in (0.3, 0.7))
    panel.drag_to(panel, source_position=start, target_position=end, force=True)
    assert np.diff(first_range())[0] < 0.6 * (high - low)

    tab.part("Corner plot").get_by_text("Choose values").click()
    tab.part("Corner plot").get_by_role("checkbox", name="scatter").uncheck()
    expect(corner).not_to_contain_text("scatter")
    page.reload()
    expect(tab.plot("Traces")).to_have_accessible_name(re.compile("Traces of m, b, x_intercept"))


@pytest.mark.slow
def test_upload_fault_fix_run_and_run_again(tab, server):
    page = tab.open("new")
    text = page.get_by_label("Model text")
    text.fill("param m\nparam b\nFlux_Jy ~ normal(m * xx + b, 0.5)")
    drop(page, "line.csv", LINE_CSV)
    expect(page.get_by_label("Columns of line.csv")).to_contain_text("Flux_Jy")
    expect(page.get_by_label("Model check")).to_contain_text("Did you mean x?")
    expect(page.locator(".line.faulty")).to_contain_text("Flux_Jy ~")
    expect(page.locator(".line mark")).to_have_text("xx")

    page.reload()  # which loses nothing
    tab.press("Line 3")
    page.keyboard.press("Delete")
    expect(page.get_by_text("No faults")).to_be_visible()
    expect(page.locator(".line.faulty")).to_have_count(0)

    page.get_by_text("Sampler settings").click()
    page.get_by_label("Walkers", exact=True).fill("3")
    tab.press("Run")
    expect(page.get_by_role("alert").filter(has_text="Walkers:")).to_be_visible()
    tab.excuse("status of 422")
    page.get_by_label("Walkers", exact=True).fill("")
    page.get_by_label("Seed").fill("3")
    tab.press("Run")
    first = job_on(page)
    expect(tab.part("Verdict").get_by_role("heading")).to_have_text("Converged")
    for name, (mean, sd) in LINE_POSTERIOR.items():
        assert summary_row(tab, name) == pytest.approx([mean, sd], abs=0.1 * sd)

    page.get_by_role("link", name="Edit and run again").click()
    expect(page.get_by_text("No faults")).to_be_visible()
    text.press("Control+Enter")
    second = server.finished(job_on(page))["id"]
    assert second != first
    assert server.npz(second) == server.npz(first)


@pytest.mark.slow
def test_a_stan_program_is_pasted_mended_and_run(tab):
    program = """data { int N; vector[N] x; vector[N] y; }
parameters { real m; real b; }
model { y ~ normal(m * xx + b, 0.5); }"""
    page = tab.open("new")
    page.get_by_label("Model text").fill(program)
    drop(page, "line.json", json.dumps(LINE_DATA | {"N": len(LINE_DATA["x"])}))
    expect(page.locator(".line.faulty")).to_contain_text("model {")
    expect(page.locator(".line mark")).to_have_text("xx")
    tab.press("Line 3")
    page.keyboard.press("Delete")
    expect(page.get_by_text("No faults")).to_be_visible()
    tab.press("Run")
    job_on(page)
    expect(tab.part("Verdict").get_by_role("heading")).to_have_text("Converged")
    for name, (mean, sd) in LINE_POSTERIOR.items():
        assert summary_row(tab, name) == pytest.approx([mean, sd], abs=0.1 * sd)


def test_a_file_with_no_header_is_read_once_its_columns_are_named(tab):
    page = tab.open("new")
    tab.choose("bare.dat", "1 2\n3 4\n5 6\n")
    tab.press("Say how to read it")
    tab.excuse("status of 422")
    page.get_by_label("Column names").fill("time,level")
    tab.press("Read")
    expect(page.get_by_label("Columns of bare.dat")).to_contain_text("level")
    page.get_by_text("Files uploaded before").click()
    page.once("dialog", lambda dialog: dialog.accept())
    tab.press("Delete", page.locator("details").get_by_role("group", name="bare.dat"))
    expect(page.get_by_text("bare.dat")).to_have_count(0)


@pytest.mark.slow
def test_watch_cancel_extend_and_delete(tab, server):
    job_id = server.submit(endless())
    page = tab.open(f"jobs/{job_id}")
    verdict = tab.part("Verdict")
    expect(verdict.get_by_role("heading")).to_have_text("Running")
    traces = tab.plot("Traces")
    traces.scroll_into_view_if_needed()
    expect(traces).not_to_have_attribute("aria-label", traces.get_attribute("aria-label"))
    expect(verdict).to_contain_text("left")

    tab.press("Cancel")
    expect(verdict).to_contain_text("Cancelled")
    goal = server.job(job_id)["progress"]["steps"] + 50
    tab.press("Extend")
    page.get_by_label("Amount").fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Ask for more")
    page.get_by_label("Amount").fill(str(goal))
    page.keyboard.press("Enter")
    expect(verdict).to_contain_text(f"After {goal:,} steps")
    assert server.job(job_id)["status"] == "succeeded"

    tab.press("Delete")
    tab.press("Delete", page.get_by_role("dialog"))
    expect(page.get_by_role("heading", name="Jobs", exact=True)).to_be_visible()
    tab.open(f"jobs/{job_id}")
    expect(page.get_by_text("No such job")).to_be_visible()
    tab.excuse("status of 404")


@pytest.mark.slow
def test_the_list_is_live_searched_and_paged(tab, server):
    for number in range(27):
        last = server.submit(line(steps=2, warmup=0) | {"name": f"star {number}", "group": "paged"})
    server.finished(last)
    page = tab.open("jobs?group=paged")
    names = page.locator("a.name")
    expect(names).to_have_count(25)
    expect(page.get_by_role("row").nth(1)).to_contain_text("Not converged")
    tab.press("Older")
    expect(names).to_have_text(["star 1", "star 0"])
    page.get_by_role("searchbox").fill("STAR 26")
    expect(names).to_have_text(["star 26"])

    page.get_by_label("Select star 26").focus()
    page.keyboard.press("Space")
    server.run(line() | {"name": "star 26 again", "group": "paged"})
    expect(names).to_have_text(["star 26 again", "star 26"])
    expect(page.get_by_label("Select star 26", exact=True)).to_be_focused()
    expect(page.get_by_label("Select star 26", exact=True)).to_be_checked()
    page.get_by_label("Verdict").select_option("true")
    expect(names).to_have_text(["star 26 again"])


def test_polling_is_conditional_and_stops_in_a_hidden_tab(tab):
    tab.page.clock.install()
    page = tab.open("jobs?group=nothing-yet")
    expect(page.get_by_text("No jobs match")).to_be_visible()
    with page.expect_response(lambda reply: reply.status == 304 and "/v1/jobs" in reply.url):
        page.clock.run_for(3000)

    def set_hidden(hidden):  # a headless browser has no way to hide a tab
        page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    set_hidden(True)
    page.wait_for_timeout(100)
    before = len(tab.requests)
    page.clock.run_for(60_000)
    page.wait_for_timeout(200)
    assert len(tab.requests) == before
    with page.expect_request(re.compile("/v1/jobs")):
        set_hidden(False)


@pytest.mark.slow
def test_two_models_are_compared_by_their_evidence(tab, server):
    def tempered(name, width):
        model = f"param theta ~ normal(0, {width})\ny ~ normal(theta, 1)"
        sampler = {"seed": 1, "temperatures": "auto"}
        return server.run({"name": name, "model": model, "data": {"y": 1}, "sampler": sampler})

    wide, _ = tempered("wide prior", 10), tempered("narrow prior", 1)
    page = tab.open(f"compare?job={wide}")
    page.get_by_role("button", name="+ narrow prior").click()
    expect(page.get_by_role("row").filter(has_text="narrow prior")).to_contain_text("highest")
    factor = page.get_by_role("row").filter(has_text="wide prior").get_by_role("cell").nth(1)
    value, error = map(float, factor.inner_text().replace("\N{MINUS SIGN}", "-").split("±"))
    exact = -0.5 * (np.log(101 / 2) + 1 / 101 - 1 / 2)
    assert abs(value - exact) < 4 * error < 0.5
    expect(tab.plot("Marginals").locator(".trace")).to_have_count(2)
    means = [np.average(trace["x"], weights=trace["y"]) for trace in tab.plotted("Marginals")]
    assert means == pytest.approx([100 / 101, 1 / 2], abs=0.1)


@pytest.mark.slow
def test_models_are_compared_by_loo_unless_their_observations_differ(tab, server):
    def run(name, line):
        model = f"param m ~ normal(0, 5)\nparam b ~ normal(0, 5)\n{line}"
        return server.run({"name": name, "model": model, "data": LINE_DATA, "sampler": {"seed": 1}})

    wide, _ = (
        run("too wide", "y ~ normal(m * x + b, 5)"),
        run("fitting", "y ~ normal(m * x + b, 1)"),
    )
    run("in logs", "log(y) ~ normal(m * x + b, 1)")
    page = tab.open(f"compare?job={wide}")
    page.get_by_role("button", name="+ fitting").click()
    expect(page.get_by_role("row").filter(has_text="fitting")).to_contain_text("best")
    cell = page.get_by_role("row").filter(has_text="too wide").get_by_role("cell").nth(2)
    shown = float(cell.inner_text().replace("\N{MINUS SIGN}", "-").split("±")[0])
    assert shown == pytest.approx(server.get(f"/v1/jobs/{wide}/loo").json()["elpd"], abs=0.01)
    expect(page.get_by_text("10 units, one element of y")).to_be_visible()
    page.get_by_role("button", name="+ in logs").click()
    expect(page.get_by_text("their values differ")).to_be_visible()
    expect(page.get_by_role("columnheader", name="LOO elpd")).to_have_count(0)
    tab.press("Remove in logs")
    expect(page.get_by_role("row").filter(has_text="fitting")).to_contain_text("best")


@pytest.mark.slow
def test_markup_shows_as_text_on_every_page_and_fits_a_phone(new_tab, server):
    tab = new_tab(server.url, viewport=PHONE, color_scheme="dark")
    label = "<b>%{x}&lt;</b>"
    likelihood = "y[site != '<i>'] ~ normal(a[site[site != '<i>']], 1)"
    model = f"# {MARKUP}\nparam a[levels(site)] ~ normal(0, 5)\n{likelihood}"
    data = {"site": [label, label, MARKUP, "<i>"], "y": [1, 2, 3, 4]}
    job_id = server.run({"name": MARKUP, "group": MARKUP, "model": model, "data": data})

    def check(*places):
        for place in places:
            expect(place).to_contain_text(MARKUP)
        assert tab.page.locator("main").locator("img, b, i, tspan[style], svg a").count() == 0
        assert not tab.scrolls_sideways()

    page = tab.open(f"jobs/{job_id}")
    expect(tab.plot("Corner plot")).to_contain_text(label[:10])
    expect(tab.plot("Traces")).to_contain_text(label[:10])
    expect(tab.plot("Fit against the data")).to_contain_text("y[site != '<i>']")
    check(page.get_by_role("heading", level=1), tab.part("Summary"), tab.part("Model"))
    assert page.title() == f"{MARKUP} · Tilewalk"

    tab.open(f"compare?job={job_id}")
    tab.plot("Marginals").locator(".nsewdrag").first.hover(force=True)
    check(page.get_by_label("Compared jobs"), tab.plot("Marginals").locator(".hoverlayer"))
    tab.open("jobs")
    check(page.get_by_role("row").filter(has_text="onerror"))
    tab.open("lab")
    expect(tab.part("Devices")).to_contain_text("cpu")
    check()

    tab.open(f"new?from={job_id}")
    expect(page.get_by_text("No faults")).to_be_visible()
    drop(page, f"{MARKUP}.json", json.dumps({MARKUP: [MARKUP, "b"]}))
    columns = page.get_by_label(f"Columns of {MARKUP}.json")
    check(columns.get_by_role("cell").first, columns.get_by_role("cell").last, tab.part("Model"))

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    dark = brightness()
    tab.press("Switch between light and dark")
    assert dark < 50 < 200 < brightness()


def test_the_policy_stops_injected_scripts(tab):
    page = tab.open("lab")
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>text</b>'")
    with pytest.raises(Exception, match=r"Trusted|Content Security"):
        page.add_script_tag(content="window.ran = true")
    assert page.evaluate("window.ran") is None
    tab.excuse("Trusted")


def test_numbers_keep_the_digits_that_their_widths_need(tab):
    cases = [
        ([2459000.50001234, 1e-4], ["2459000.500012", "0.000100"]),
        ([3.01234e-17, 1e-18], ["3.012e-17", "1.00e-18"]),
        ([2.04321e30, 1.2e29], ["2.043e30", "1.20e29"]),
        ([-1e-9, 0.9996], ["0.00", "1.00"]),
        ([None, 0], ["\N{EN DASH}", "0"]),
    ]
    write = """async cases => {
        const { rounded } = await import("./static/js/core/format.js");
        return cases.map(numbers => rounded(numbers, numbers[1]));
    }"""
    assert tab.open("lab").evaluate(write, [c[0] for c in cases]) == [c[1] for c in cases]
