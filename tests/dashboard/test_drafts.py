"""Writing a job: no work is lost, and each refusal names this page's controls."""

import io
import re

import openpyxl
import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import job_on
from tests.service.harness import LINE_MODEL

TABLE = "x,y,spare\n0,1.2,7\n1,2.9,7\n2,5.1,7\n"


def drafted(tab, model=LINE_MODEL, **files):
    page = tab.open("new")
    page.get_by_label("Model text").fill(model)
    for stem, text in files.items():
        tab.choose(f"{stem}.csv", text)
        expect(page.get_by_label(f"Columns of {stem}.csv")).to_be_visible()
    return page


def example(tab, title):
    return (
        tab.part("Start from an example").get_by_role("button", name=re.compile(f"^{title}")).first
    )


def alert(tab, text):
    return tab.page.get_by_role("alert").filter(has_text=text)


@pytest.mark.slow
def test_a_model_comes_back_after_several_examples_and_a_reload(tab):
    page = drafted(tab, "param mine ~ normal(0, 1)")
    text = page.get_by_label("Model text")
    example(tab, "Line").dblclick()
    expect(text).to_have_value(re.compile("scatter"))
    example(tab, "Hierarchical").click()
    expect(text).to_have_value(re.compile("laborator"))
    page.reload()
    text.fill("param second ~ normal(0, 1)")
    tab.press("Undo")
    expect(text).to_have_value("param mine ~ normal(0, 1)")
    tab.press("Undo")
    expect(text).to_have_value("param second ~ normal(0, 1)")


@pytest.mark.slow
def test_a_file_of_which_the_model_reads_nothing_is_named_before_and_after_the_run(tab):
    page = tab.open("new")
    example(tab, "Line").click()
    expect(page.get_by_text("No faults")).to_be_visible()
    tab.choose("mine.csv", "time,flux\n1,2\n3,4\n")
    warning = "The model reads nothing from mine.csv, which holds time and flux"
    expect(page.get_by_label("Model check")).to_contain_text(warning)
    tab.press("Run")
    expect(tab.part("Verdict").get_by_role("heading")).to_have_text("Converged")
    expect(tab.part("Verdict")).to_contain_text(warning)


@pytest.mark.slow
def test_an_unclear_or_bad_number_is_refused_in_the_pages_words(tab):
    page = drafted(tab, "param a ~ normal(0, 1)")
    page.get_by_text("Sampler settings").click()
    for label, typed, answer in [
        ("Steps", "10.000", "Does 10.000 mean 10000 or 10? Write it with no separator."),
        ("Steps", "many", "Give a whole number, 1 or more, or leave it empty."),
        ("Target acceptance", "0,9", "Does 0,9 mean 0.9? Write it with a point."),
        ("Temperatures", "-1", "Give auto, or a whole number, 1 or more, or leave it empty."),
    ]:
        page.get_by_label(label, exact=True).fill(typed)
        tab.press("Run")
        expect(alert(tab, label)).to_have_text(f"{label}: {answer}")
        page.get_by_label(label, exact=True).fill("")
    tab.excuse("status of 422")


@pytest.mark.slow
def test_a_sheet_is_chosen_and_any_file_can_be_read_again(tab):
    workbook, saved = openpyxl.Workbook(), io.BytesIO()
    for sheet, heading in [(workbook.active, "first"), (workbook.create_sheet("Night 2"), "later")]:
        for row in [[heading, "y"], [1, 2], [3, 4]]:
            sheet.append(row)
    workbook.save(saved)
    page = tab.open("new")
    tab.choose("nights.xlsx", saved.getvalue())
    expect(tab.part("Data")).to_contain_text("Choose one under Reading options")
    tab.press("Reading options")
    assert page.locator("datalist option").evaluate_all("all => all.map(o => o.value)") == [
        "Sheet",
        "Night 2",
    ]
    page.get_by_label("Sheet").fill("Night 2")
    tab.press("Read")
    expect(page.get_by_label("Columns of nights.xlsx")).to_contain_text("later")
    tab.press("Remove")

    tab.choose("plain.csv", TABLE)
    expect(page.get_by_label("Columns of plain.csv")).to_be_visible()
    page.reload()  # after which the page no longer holds the file
    tab.press("Reading options")
    expect(page.get_by_label("Sheet")).to_have_count(0)
    tab.choose("plain.csv", TABLE, page.get_by_role("dialog"))
    page.get_by_label("Lines to skip").fill("1")
    tab.press("Read")
    expect(page.get_by_role("dialog")).to_contain_text(
        "Give their names in order in “Column names”"
    )
    page.get_by_label("Column names").fill("t,level,other")
    tab.press("Read")
    expect(page.get_by_label("Columns of plain.csv")).to_contain_text("level")
    tab.excuse("status of 422")


@pytest.mark.slow
def test_a_blank_cell_is_named_and_the_corrected_file_replaces_the_first(tab):
    page = drafted(tab, f=TABLE.replace("2.9", ""))
    check = page.get_by_label("Model check")
    expect(check).to_contain_text(re.compile(r"In f.csv, y\[1\] is missing.*tick “Drop rows"))
    tab.choose("f.csv", TABLE)
    expect(check).to_contain_text("No faults")
    expect(page.get_by_label("Columns of f.csv")).to_have_count(1)
    tab.press("Keep both")
    expect(check).to_contain_text("Under Data, remove one, or give a file a Prefix")
    page.get_by_role("button", name="Prefix").first.click()
    page.get_by_role("textbox", name="Prefix").fill("1st night")
    tab.press("Set")
    expect(page.get_by_role("dialog")).to_contain_text("A prefix starts with a letter")
    page.get_by_role("textbox", name="Prefix").fill("old")
    tab.press("Set")
    expect(check).to_contain_text("No faults")


@pytest.mark.slow
def test_earlier_uploads_are_told_apart_and_a_deleted_one_is_named(tab, server):
    for text in (TABLE, "x,y\n1,2\n"):
        last = server.http.post("/v1/datasets?filename=again.csv", content=text).json()["id"]
    page = drafted(tab)
    page.get_by_text("Files uploaded before").click()
    rows = page.locator("details").get_by_role("group", name="again.csv")
    expect(rows.first).to_contain_text(re.compile(r"\d:\d\d:\d\d.*1 row, 2 columns: x, y"))
    expect(rows.nth(1)).to_contain_text("3 rows, 3 columns: x, y, spare")
    tab.press("Use", rows.first)
    expect(page.get_by_text("No faults")).to_be_visible()
    server.http.delete(f"/v1/datasets/{last}")
    tab.press("Run")
    expect(alert(tab, "again.csv has been deleted. Drop it again")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Model check")).to_contain_text("again.csv has been deleted")
    tab.excuse("status of 404")


@pytest.mark.slow
def test_a_job_is_edited_with_its_whole_file_and_only_its_users_settings(tab, server):
    dataset = server.http.post("/v1/datasets?filename=wide.csv", content=TABLE).json()["id"]
    job_id = server.run({"model": LINE_MODEL, "datasets": [dataset], "sampler": {"steps": 20}})
    server.act(job_id, "extend", steps=40).raise_for_status()
    page = tab.open(f"new?from={job_id}")
    expect(page.get_by_label("Columns of wide.csv")).to_contain_text("spare")
    expect(page.locator("details.card > summary .hint")).to_have_text("steps 20")
    server.http.delete(f"/v1/datasets/{dataset}")
    tab.open(f"new?from={job_id}")
    expect(page.get_by_label("Columns of The earlier job's data")).to_contain_text("y")
    expect(page.get_by_text("No faults")).to_be_visible()
    tab.excuse("status of 404")


@pytest.mark.slow
def test_a_reload_after_a_lost_reply_makes_no_second_job(tab, server):
    lose_the_reply = """() => {
        const send = fetch;
        window.fetch = async (url, options) => {
            const reply = await send(url, options);
            if (url === "v1/jobs") throw new TypeError("The reply was lost.");
            return reply;
        };
    }"""
    page = drafted(tab, "param a ~ normal(0, 1)")
    page.get_by_label("Group").fill("lost-reply")
    page.evaluate(lose_the_reply)
    tab.press("Run")
    expect(page.get_by_text("Try that again")).to_be_visible()
    (first,) = server.get("/v1/jobs", group="lost-reply").json()["jobs"]
    page.reload()
    tab.press("Run")
    assert job_on(page) == first["id"]
    assert len(server.get("/v1/jobs", group="lost-reply").json()["jobs"]) == 1
