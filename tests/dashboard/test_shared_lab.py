"""The dashboard on a server with users, in a real browser."""

import io
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import signed_in
from tests.service.harness import endless, line
from tests.service.lab import Lab


@pytest.mark.slow
def test_sign_in_a_refused_token_and_a_revoked_one(new_tab, lab):
    visitor = lab.user(lab.public, "visitor")
    tab = new_tab(visitor.url)
    page = tab.open()
    for wrong in ("tw_wrong", "not \N{SNOWMAN} a token"):
        tab.sign_in(wrong)
        expect(page.get_by_text("That token was refused")).to_be_visible()
    tab.sign_in(f" {visitor.token} ")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    tab.open(f"jobs/{lab.job_id}")
    expect(page.get_by_text("No such job")).to_be_visible()
    tab.open("new").get_by_label("Model text").fill("param kept ~ normal(0, 1)")
    expect(page.get_by_text("No faults")).to_be_visible()

    lab.accounts().revoke("visitor")
    tab.press("Run")
    expect(page.get_by_text("no longer accepted")).to_be_visible()
    tab.sign_in(lab.accounts().new_token("visitor"))
    expect(page.get_by_label("Model text")).to_have_value("param kept ~ normal(0, 1)")
    tab.press("Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0
    tab.excuse("status of 401", "status of 404")


@pytest.mark.slow
def test_downloads_go_to_disk_with_no_token_in_any_address(new_tab, lab):
    tab = signed_in(new_tab, lab.member, f"jobs/{lab.job_id}")
    tab.press("Download")

    def saved(text):
        download = tab.saved(text)
        assert download.url == f"{tab.url}/ui/download"  # and so no blob, held in memory
        return download.suggested_filename, download.path().read_bytes()

    name, content = saved("NumPy")
    assert name == "a-line-chain.npz"
    assert np.array_equal(
        np.load(io.BytesIO(content))["chain"], lab.member.arrays(lab.job_id)["chain"]
    )
    assert saved("Summary")[1] == lab.member.get(f"/v1/jobs/{lab.job_id}/summary").content
    assert not [request.url for request in tab.requests if lab.member.token in request.url]
    assert tab.context.cookies() == []

    tab.page.route("**/v1/jobs/*", lambda _route: None)  # or polling would notice first
    lab.accounts().revoke("member")
    lab.member = lab.signed_in(lab.public, lab.accounts().new_token("member"))
    tab.press("CSV")
    expect(tab.page.get_by_role("dialog")).to_contain_text("This token is unknown")
    tab.excuse("status of 401")


@pytest.mark.slow
def test_every_download_button_gives_its_kind_of_file(new_tab, lab):
    starts = {"npz": b"PK", "csv": b"draw", "json": b"{", "nc": b"\x89HDF", "h5": b"\x89HDF"}
    starts |= {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml", "zip": b"PK"}
    tab = signed_in(new_tab, lab.member, f"jobs/{lab.job_id}")
    tab.press("Download")
    endings = set()
    for button in tab.page.locator(".downloads button").all():
        with tab.page.expect_download() as download:
            button.click()
        endings.add(ending := download.value.suggested_filename.rpartition(".")[2])
        assert download.value.path().read_bytes().startswith(starts[ending])
    assert endings == set(starts)


@pytest.mark.slow
def test_the_lab_shows_each_user_their_own_and_an_admin_everyones(new_tab, lab):
    running = lab.admin.submit(endless() | {"name": "long survey"})
    member = signed_in(new_tab, lab.member, "lab")
    expect(member.part("Devices")).to_contain_text("someone else's job")
    expect(member.part("My usage")).to_contain_text("of 1 GB")
    expect(member.part("Everyone")).to_have_count(0)
    expect(member.page.locator("main")).not_to_contain_text("long survey")

    admin = signed_in(new_tab, lab.admin, "lab")
    expect(admin.part("Devices")).to_contain_text("long survey")
    expect(admin.part("Everyone").get_by_role("row", name="member")).to_contain_text("of 1 GB")
    admin.press("Drain")
    expect(admin.part("Devices")).to_contain_text("drained")
    lab.admin.http.delete(f"/v1/jobs/{running}")
    lab.member.submit(line(steps=5))
    expect(member.part("Queue")).to_contain_text("Number 1 in the queue")
    admin.press("Enable")
    expect(admin.part("Devices")).to_contain_text("Idle")


@pytest.mark.slow
def test_the_page_recovers_when_the_server_comes_back(new_tab, tmp_path):
    with Lab(tmp_path) as lab:
        server = lab.server("--no-worker")
        tab = new_tab(server.url)
        page = tab.open()
        expect(page.get_by_text("No jobs yet")).to_be_visible()
        server.process.kill()
        server.process.wait()
        expect(page.get_by_text("The server does not answer")).to_be_visible()
        page.get_by_role("link", name="Lab").click()
        expect(tab.part("Devices")).to_contain_text("Loading")
        lab.server("--no-worker", "--port", str(urlsplit(server.url).port))
        expect(tab.part("Devices")).to_contain_text("No worker is running")
        expect(page.get_by_text("The server does not answer")).to_have_count(0)
        page.goto("about:blank")
    tab.excuse("net::ERR_")


JOB_PARTS = ["model", "summary", "traces", "corner", "fit", "draft"]
JOB_ROUTES = [f"/ui/jobs/{{}}/{part}" for part in JOB_PARTS]
OTHER_ROUTES = ["session", "usage", "examples", "examples/line", "comparison?job={}"]


@pytest.mark.parametrize("route", JOB_ROUTES + [f"/ui/{route}" for route in OTHER_ROUTES])
@pytest.mark.slow
def test_the_dashboards_routes_need_a_token(lab, route):
    assert lab.public.http.get(route.format(lab.job_id)).status_code == 401
    assert lab.admin.http.get(route.format(lab.job_id)).status_code == 200


def test_the_dashboards_routes_show_nothing_of_other_users(lab):
    other = lab.user(lab.public, "other")
    for route in JOB_ROUTES:
        assert other.http.get(route.format(lab.job_id)).status_code == 404
    compared = other.get("/ui/comparison", job=lab.job_id).json()
    assert (compared["names"], compared["jobs"][0]["job"]) == ([], None)
    assert other.get("/ui/comparison/values", job=lab.job_id).json()["matches"] == 0
    assert other.http.get("/ui/usage").status_code == 403
    assert lab.public.http.post("/ui/check", json={"model": ""}).status_code == 401

    def download(address, token):
        return lab.public.http.post("/ui/download", data={"address": address, "token": token})

    chain = f"v1/jobs/{lab.job_id}/chain"
    tokens = ("", "line\nbreak", other.token, lab.member.token)
    assert [download(chain, token).status_code for token in tokens] == [401, 401, 404, 200]
    assert download("metrics", lab.admin.token).status_code == 422
    assert download("x" * 5000, "").status_code == 413
