"""What the client takes as data, and how it bears a poor connection."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tilewalk

from tests.service.harness import LINE_DATA, LINE_MODEL

pytestmark = pytest.mark.filterwarnings("ignore::tilewalk.TilewalkWarning")


def as_received(client, server, names, data):
    model = "param a ~ normal(0, 1)\n" + "".join(f"{name}_2 = {name}\n" for name in names.split())
    return server.get(f"/v1/jobs/{client.submit(model, data, steps=1).id}/spec").json()["data"]


def test_frames_keep_their_gaps_labels_and_named_index(client, server):
    frame = pd.DataFrame(
        {
            "Flux (Jy)": [0.1, np.nan],
            "count": pd.array([None, 3], "Int64"),
            "site": pd.Categorical(["north", None]),
            "day": pd.to_datetime(["2024-02-01", None]).as_unit("s"),
            "good": [True, False],
        },
        index=pd.Index([7, 8], name="run"),
    )
    assert as_received(client, server, "Flux_Jy count site day good run", frame) == {
        "run": [7, 8],
        "Flux_Jy": [0.1, None],
        "count": [None, 3],
        "site": ["north", None],
        "day": ["2024-02-01T00:00:00", None],
        "good": [True, False],
    }
    frame = pl.DataFrame({"x": [1, None], "site": [None, "a"]})
    assert as_received(client, server, "x site", frame) == frame.to_dict(as_series=False)


def test_flags_with_a_gap_stay_flags(client, server):
    flags = [True, None, False]
    frame = pd.DataFrame({"p": pd.array(flags, "boolean"), "q": [True, np.nan, False]})
    arrays = {"r": frame["p"], "s": np.ma.array([True, True, False], mask=[0, 1, 0])}
    data = [frame, arrays, pl.DataFrame({"t": flags}), {"long": [True, np.nan, False] * 7000}]
    found = as_received(client, server, "p q r s t long", data)
    assert {name: repr(cells[:3]) for name, cells in found.items()} == dict.fromkeys(
        ["p", "q", "r", "s", "t", "long"], repr(flags)
    )


def test_labels_name_elements_in_a_job_and_its_results(client, server):
    model = "param a[levels(g)] ~ normal([0, 10, 20], 1)\ny ~ normal(a[g], 1)"
    options = {"prior_only": True, "steps": 50, "keep": ["a[c]", 'a["7"]']}
    job = client.submit(model, {"g": ["c", "b", "7"]}, **options)
    result = job.wait()
    assert result.names == ["a[0]", "a[2]"]
    assert np.array_equal(result.draws["a[c]"], result.draws["a[2]"])
    assert server.get(f"/v1/jobs/{job.id}/chain", names="a[c]").json()["names"] == ["a[2]"]


def test_arrays_paths_and_lists_of_them(client, server, tmp_path):
    (path := tmp_path / "table.csv").write_text("t\n4\n")
    large = np.random.default_rng(0).normal(size=(300, 100))
    arrays = {"large": large, "masked": np.ma.array([1, 2], mask=[0, 1]), "n": np.int8(3)}
    data = [arrays | {"mixed": ["a", None, 2.0], "span": range(2)}, path, np.ones(1, [("r", "f4")])]
    before = server.get("/v1/datasets").json()
    assert as_received(client, server, "large masked n mixed span t r", data) == {
        "large": large.tolist(),
        "masked": [1, None],
        "n": 3,
        "mixed": ["a", None, 2],
        "span": [0, 1],
        "t": [4],
        "r": [1],
    }
    assert server.get("/v1/datasets").json() == before


def test_a_large_array_goes_in_binary(client, server):
    job = client.submit("param a\ny ~ normal(a, 1)", {"y": np.arange(30_000) / 7}, steps=1)
    assert (server.data_dir / "jobs" / job.id / "spec.json").stat().st_size < 1000


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.ones(3), "has no names"),
        ({"y": np.array([1j])}, "complex"),
        ({"y": [np.ones(2), np.ones(3)]}, "ragged"),
        ({"y": {"a": 1}}, "only numbers, text"),
        ([{"y": 1}, {"y": 2}], "twice"),
    ],
)
def test_data_that_cannot_be_sent(client, data, cause):
    with pytest.raises(tilewalk.Refused, match=cause):
        client.check("param a\ny ~ normal(a, 1)", data)


def test_an_upload_serves_many_jobs_and_warns(client, tmp_path):
    (path := tmp_path / "bare.txt").write_text("1 2\n3 <4\n5 6\n")
    with pytest.warns(tilewalk.TilewalkWarning, match="'<4' on line 2"):
        dataset = client.upload(path, columns=["y", "limit"])
    assert (
        client.check("param a[len(y)]\ny ~ normal(a, 1)", datasets=[dataset["id"]])["dimensions"]
        == 3
    )
    client.delete_dataset(dataset["id"])


@contextmanager
def losing_every_other_reply(server):
    """A relay to the server, which carries out each request, but half the time never says so."""
    port, lost = int(server.url.rpartition(":")[2]), []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                threading.Thread(target=self.forward, args=[upstream], daemon=True).start()
                lost.append(len(lost) % 2 == 0)
                is_lost = lost[-1]
                while (part := upstream.recv(2**16)) and not is_lost:
                    self.request.sendall(part)
                self.request.shutdown(socket.SHUT_RDWR)

        def forward(self, upstream):
            with suppress(OSError):
                while part := self.request.recv(2**16):
                    upstream.sendall(part.replace(b"Connection: keep-alive", b"Connection: close"))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_address[1]}", lost
        relay.shutdown()


def test_lost_replies_make_no_second_job_or_data_set(server):
    before = server.get("/v1/datasets").json()
    with losing_every_other_reply(server) as (url, lost), tilewalk.Client(url) as client:
        job = client.submit(LINE_MODEL, pd.DataFrame(LINE_DATA), group="retried", steps=5)
        assert np.array_equal(job.wait().get_chain(), server.arrays(job.id)["chain"])
    assert sum(lost) >= 5
    assert len(server.get("/v1/jobs", group="retried").json()["jobs"]) == 1
    assert server.get("/v1/datasets").json() == before
