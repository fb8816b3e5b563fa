"""The dashboard of a lab with PostgreSQL, Redis, an S3 store and workers of their own."""

import io
import re
import signal

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import signed_in
from tests.service.harness import endless, line
from tests.service.lab import Lab, await_states
from tests.service.servers import Postgres, Redis

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Postgres() as postgres, Redis() as redis:
        shared = {"database_url": postgres.new_database(), "broker_url": redis.url}
        with Lab(
            tmp_path_factory.mktemp("cluster"), slice_seconds=0.1, lease_seconds=5, **shared
        ) as lab:
            lab.public = lab.server("--no-worker")
            lab.admin = lab.user(lab.public, "admin", admin=True)
            yield lab


@pytest.fixture
def emptied(cluster):
    """With no worker, so that jobs stay queued."""
    yield cluster
    for job in cluster.admin.get("/v1/jobs", limit=100).json()["jobs"]:
        cluster.admin.http.delete(f"/v1/jobs/{job['id']}")


@pytest.mark.parametrize("on", ["lab", "emptied"], ids=["sqlite", "postgresql"])
def test_a_job_is_found_by_whatever_the_list_shows_of_it(new_tab, request, on):
    lab = request.getfixturevalue(on)
    owner = lab.user(lab.public, "Zoë")
    for name in ("Étoile (β)", "E\N{COMBINING ACUTE ACCENT}TOILE 2", "Entoile"):
        lab.admin.submit(line(steps=2) | {"name": name})
    unnamed = f"Job {owner.submit(line(steps=2))[:8]}"
    page = signed_in(new_tab, lab.admin, "jobs").page
    for words, found in [
        ("étoile", [re.compile("TOILE 2"), "Étoile (β)"]),
        (unnamed, [unnamed]),
        ("(\N{GREEK CAPITAL LETTER BETA})", ["Étoile (β)"]),
        ("ZOË", [unnamed]),
    ]:
        page.get_by_role("searchbox").fill(words)
        expect(page.locator("a.name")).to_have_text(found)


def test_the_queue_begins_at_its_front_and_gives_its_length(new_tab, emptied):
    for number in range(40):
        emptied.admin.submit(line() | {"name": f"star {number}"})
    emptied.user(emptied.public, "late").submit(line() | {"name": "newcomer"})
    queue = signed_in(new_tab, emptied.admin, "lab").part("Queue")
    expect(queue).to_contain_text("41 queued, of which these are the first 25")
    expect(queue.locator("td.progress")).to_have_text(
        [f"Number {n} in the queue" for n in range(1, 26)]
    )
    assert queue.locator("a.name").all_inner_texts()[:3] == ["star 0", "newcomer", "star 1"]


def test_several_workers_are_drained_and_go_offline(new_tab, emptied):
    admin, workers = emptied.admin, [emptied.worker(), emptied.worker()]
    await_states(admin, "idle", "idle")
    tab = signed_in(new_tab, admin, "lab")
    devices = tab.part("Devices")
    expect(devices.locator(".badge")).to_have_text(["Idle", "Idle"])
    tile = devices.locator(".tile").first
    tab.press("Drain", tile)
    expect(tile.get_by_role("button", name="Enable")).to_be_focused()
    admin.advanced(admin.submit(endless() | {"name": "survey"}))
    expect(devices.locator(".tile").last).to_contain_text("survey")
    expect(tile).to_contain_text("Drained")
    tab.page.keyboard.press("Enter")
    expect(tile.get_by_role("button", name="Drain")).to_be_focused()

    for worker in workers:
        worker.kill()
    expect(devices.locator(".badge")).to_have_text(["Offline", "Offline"])
    expect(devices.get_by_role("button")).to_have_count(0)
    expect(tab.part("Queue")).to_contain_text("Paused")
    tab.part("Queue").get_by_role("link", name="survey").click()
    expect(tab.part("Verdict")).to_contain_text("No worker offers a working cpu device")


def test_a_frozen_server_is_noticed_and_so_is_its_return(new_tab, cluster):
    tab = signed_in(new_tab, cluster.admin, "lab")
    expect(tab.part("Queue")).to_contain_text("Nothing is queued")
    cluster.public.process.send_signal(signal.SIGSTOP)
    try:
        expect(tab.page.locator("#outage")).to_contain_text("The server does not answer")
    finally:
        cluster.public.process.send_signal(signal.SIGCONT)
    expect(tab.page.locator("#outage")).to_be_empty()


def test_the_error_of_a_button_that_was_pressed_in_an_outage_clears(new_tab, lab):
    tab = signed_in(new_tab, lab.admin, "lab")
    expect(tab.part("Devices")).to_contain_text("cpu")
    tab.page.route("**/*", lambda route: route.abort())
    tab.press("Drain")
    expect(tab.part("Devices")).to_contain_text("The server does not answer")
    tab.page.unroute("**/*")
    expect(tab.part("Devices")).to_contain_text("Try that again")
    expect(tab.page.get_by_text("The server does not answer")).to_have_count(0)
    tab.excuse("net::ERR_")


@pytest.mark.long
def test_plots_and_downloads_come_from_s3_through_a_server_with_no_copy(new_tab, s3, tmp_path):
    shared = {"store_url": s3.new_store(), "database_url": f"sqlite:///{tmp_path}/lab.db"}
    with Lab(tmp_path / "first", **shared) as lab:
        user = lab.user(lab.server(), "admin", admin=True)
        job_id = user.run(line())
        apart = lab.server("--no-worker", data_dir=tmp_path / "second")
        tab = signed_in(new_tab, lab.signed_in(apart, user.token), f"jobs/{job_id}")
        tab.plot("Corner plot")
        tab.press("Download")
        saved = np.load(io.BytesIO(tab.saved("NumPy").path().read_bytes()))
        assert np.array_equal(saved["chain"], user.arrays(job_id)["chain"])
        assert tab.saved("ArviZ").path().read_bytes().startswith(b"\x89HDF")
        tab.page.goto("about:blank")
