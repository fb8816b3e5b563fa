"""Times the dashboard on a job of ten million draws, and its list on 100,000 jobs.

    python -m benchmarks.dashboard

It needs the `test` extra, `chromium` on PATH, and 3 GB in the temporary folder.
"""

import statistics
import tempfile
import time

import numpy as np
import psutil
from sqlalchemy import bindparam, insert, select
from tilewalk_jobs.tables import Job

from benchmarks.tables import print_head, print_machine, print_row
from tests.dashboard.browsing import Tab, launched
from tests.service.harness import line
from tests.service.lab import Lab

COEFFICIENTS, WALKERS = 24, 256
LARGE_STEPS = -(-(10**7) // WALKERS)
JOBS = 100_000
VISITS, POLLING_SECONDS = 3, 10

# Notes the page's own clock when each part first has content.
_STOPWATCH = """
window.marks = {};
const parts = {
    table: "[aria-label='Summary table'] td",
    traces: "[aria-label='Traces'] .trace",
    corner: "[aria-label='Corner plot'] .trace",
    fit: "[aria-label='Fit against the data'] .trace",
};
window.drawn = new Promise((resolve) => new MutationObserver(() => {
    for (const [part, selector] of Object.entries(parts)) {
        if (document.querySelector(selector)) marks[part] ??= performance.now() / 1000;
    }
    if (Object.keys(marks).length === Object.keys(parts).length) resolve();
}).observe(document, {childList: true, subtree: true}));
"""


def regression(steps):
    random = np.random.default_rng(0)
    x = random.normal(size=(100, COEFFICIENTS))
    y = random.normal(x.sum(axis=1))
    model = f"param b[{COEFFICIENTS}]\nparam sigma in (0, inf)\ny ~ normal(x @ b, sigma)"
    sampler = {"steps": steps, "walkers": WALKERS, "seed": 1}
    return {"model": model, "data": {"x": x.tolist(), "y": y.tolist()}, "sampler": sampler}


def first_visit(browser, server, job_id):
    tab = Tab(browser, server.url, viewport={"width": 1280, "height": 2800})  # all plots in view
    tab.page.add_init_script(_STOPWATCH)
    tab.open(f"jobs/{job_id}")
    tab.page.evaluate("drawn")  # a locator would take the page's time with its searches
    return tab


def processor_seconds():
    """Of the server and the browser, by process. Other work on the machine changes it little."""
    children = psutil.Process().children(recursive=True)
    times = (child.as_dict(["pid", "cpu_times"]) for child in children if child.is_running())
    return {each["pid"]: sum(each["cpu_times"][:2]) for each in times if each["cpu_times"]}


def opening_seconds(browser, server, job_id):
    before = processor_seconds()
    tab = first_visit(browser, server, job_id)
    used = sum(seconds - before.get(pid, 0) for pid, seconds in processor_seconds().items())
    marks = tab.page.evaluate("marks")
    tab.close()
    return [marks[part] for part in ("table", "traces", "corner", "fit")] + [used]


def polling_rate(browser, server, job_id):
    """Kilobytes a second, both ways and with headers."""
    tab = first_visit(browser, server, job_id)
    finished = []
    tab.page.on("requestfinished", lambda request: finished.append(request))
    tab.page.wait_for_timeout(1000 * POLLING_SECONDS)
    moved = sum(sum(request.sizes().values()) for request in list(finished))
    tab.close()
    return moved / POLLING_SECONDS / 1000


def time_job_pages(browser, server):
    small, large = server.run(regression(40)), server.submit(regression(LARGE_STEPS))
    assert server.job(large, wait=100)["status"] == "succeeded"
    columns = ["Job", "Verdict and table", "Traces", "Corner plot", "Fit", "Processor time"]
    print_head(f"Seconds from a first visit, with nothing cached; median of {VISITS}", columns)
    for title, job_id in (("10,240 draws", small), ("10,000,128 draws, 2.1 GB", large)):
        visits = [opening_seconds(browser, server, job_id) for _ in range(VISITS)]
        print_row([title, *np.median(visits, axis=0)])

    print_head("Polling of the large job's page", ["The job", "kB a second"])
    print_row(["has ended", polling_rate(browser, server, large)])
    server.act(large, "extend", steps=8 * LARGE_STEPS).raise_for_status()
    rate = polling_rate(browser, server, large)
    assert server.job(large)["status"] == "running"
    print_row(["is running", rate])
    server.http.delete(f"/v1/jobs/{large}")
    server.http.delete(f"/v1/jobs/{small}")


def time_list(lab, server):
    job_id = server.run(line())
    with lab.database().writing() as session:
        kept = [c for c in Job.__table__.columns if c.name not in ("number", "id", "name")]
        copy = select(bindparam("copy"), bindparam("title"), *kept).where(Job.id == job_id)
        names = [{"copy": f"{n:020x}", "title": f"star {n}"} for n in range(JOBS)]
        session.execute(insert(Job.__table__).from_select(["id", "name", *kept], copy), names)
    print_head(f"A page of 25 from {JOBS:,} jobs; median of 9", ["Page", "Milliseconds"])
    pages = {
        "the first": {},
        "the last": {"cursor": 30},
        "a search with many matches": {"search": "star 9"},
        "a search with none": {"search": "comet"},
        "a verdict that no job has": {"converged": False},
    }
    for title, query in pages.items():
        seconds = []
        for _ in range(9):
            begun = time.perf_counter()
            server.get("/v1/jobs", limit=25, **query)
            seconds.append(time.perf_counter() - begun)
        print_row([title, 1000 * statistics.median(seconds)])


def main():
    print_machine(["plotly", "playwright"])
    with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab, launched() as browser:
        server = lab.server()
        time_job_pages(browser, server)
        time_list(lab, server)


if __name__ == "__main__":
    main()
