"""Several users at one browser, and their quotas."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import signed_in
from tests.service.harness import line

SECRET = "param secret ~ normal(0, 1)"


@pytest.mark.parametrize("lasting", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_every_tab_follows_a_sign_out_and_a_sign_in(new_tab, lab, lasting):
    tab = new_tab(lab.public.url)
    page, other = tab.open("lab"), tab.context.new_page()
    other.goto(f"{tab.url}/#/new")
    expect(other.get_by_label("Token")).to_be_visible()
    tab.sign_in(lab.member.token, lasting)
    other.get_by_label("Model text").fill(SECRET)
    tab.press("Sign out")
    expect(other.get_by_label("Token")).to_be_visible()
    tab.sign_in(lab.admin.token, lasting)
    for each in (page, other):
        expect(each.locator(".user")).to_have_text("admin")
    expect(other.get_by_label("Model text")).to_have_value("")
    tab.excuse("status of 401")


@pytest.mark.slow
def test_the_next_user_of_a_tab_finds_no_draft_of_one_whose_token_was_revoked(new_tab, lab):
    tab = signed_in(new_tab, lab.user(lab.public, "leaver"), "new")
    tab.page.get_by_label("Model text").fill(SECRET)
    tab.choose("private.csv", "x,y\n1,2\n")
    expect(tab.page.get_by_label("Columns of private.csv")).to_be_visible()
    lab.accounts().revoke("leaver")
    tab.page.reload()
    tab.sign_in(lab.member.token)
    expect(tab.page.get_by_label("Model text")).to_have_value("")
    expect(tab.part("Data")).not_to_contain_text("private.csv")
    assert "secret" not in tab.page.evaluate("JSON.stringify(sessionStorage)")
    tab.excuse("status of 401")


@pytest.mark.slow
def test_a_user_over_the_quota_sees_sizes_and_deletes_several_jobs(new_tab, lab):
    user = lab.user(lab.public, "hoarder")
    jobs = [user.run(line(steps=100) | {"name": name}) for name in ("one", "two", "kept")]
    lab.accounts().set_quotas(
        "hoarder", {"stored_bytes": 2 * user.job(jobs[0])["stored_bytes"]}, reset=False
    )
    tab = signed_in(new_tab, user, "lab")
    page, gauge = tab.page, tab.part("My usage").locator(".tile").nth(1)
    stored, quota = re.search(r"(\S+ kB) of (\S+ kB)", gauge.inner_text()).groups()
    tab.open("new").get_by_label("Model text").fill(SECRET)
    tab.press("Run")
    refusal = re.compile(f"You store {stored}.*Your quota is {quota}. .* on the Jobs page")
    expect(page.get_by_text(refusal)).to_be_visible()

    tab.open("jobs")
    expect(page.locator("td.size")).to_have_text([re.compile(r"\d kB")] * 3)
    page.get_by_label("Select one").check()
    tab.press("Select this page")
    page.get_by_label("Select kept").uncheck()
    tab.press("Delete 2 selected")
    expect(page.get_by_role("listitem")).to_contain_text(["one", "two"])
    tab.press("Delete", page.get_by_role("dialog"))
    expect(page.locator("a.name")).to_have_text(["kept"])
    assert user.get("/v1/usage").json()["stored_bytes"] == user.job(jobs[2])["stored_bytes"]
    tab.excuse("status of 429")


@pytest.mark.slow
def test_a_rate_limit_is_named_and_the_page_still_loads(new_tab, lab):
    user = lab.user(lab.public, "hasty")
    job_id = user.run(line())
    tab = signed_in(new_tab, user, "jobs")
    lab.accounts().set_quotas("hasty", {"requests_per_second": 0.5}, reset=False)
    page = tab.open(f"jobs/{job_id}")
    expect(page.locator("#outage")).to_contain_text("0.5 requests a second. This page goes on in")
    expect(tab.part("Summary").get_by_role("table")).to_be_visible()
    expect(page.get_by_text("Loading…")).to_have_count(0)
    tab.excuse("status of 429")
