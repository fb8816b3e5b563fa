"""The data set routes, and jobs that use them."""

import io
import zipfile

import numpy as np
import pytest

from tests.service.harness import LINE_DATA, LINE_MODEL, Server, eventually, line, problem

LINE_CSV = "x,y,note\n" + "".join(f"{x},{y},a\n" for x, y in zip(*LINE_DATA.values(), strict=True))


def post(server, content, filename="table.csv", headers=None, **query):
    query["filename"] = filename
    return server.http.post("/v1/datasets", params=query, content=content, headers=headers)


def upload(server, content, **query):
    reply = post(server, content, **query)
    assert reply.status_code == 201, reply.text
    return reply.json()


def check(server, model, *datasets, **fields):
    spec = {"model": model, "datasets": list(datasets)} | fields
    return server.http.post("/v1/models/check", json=spec)


def test_upload_list_get_and_delete(server):
    made = upload(server, "Flux (Jy),site\n1.5,north\nNA,south\n")
    assert made["variables"] == {
        "Flux_Jy": {
            "heading": "Flux (Jy)",
            "type": "number",
            "shape": [2],
            "missing": 1,
            "labels": None,
        },
        "site": {
            "heading": "site",
            "type": "text",
            "shape": [2],
            "missing": 0,
            "labels": ["north", "south"],
        },
    }
    path, newer = f"/v1/datasets/{made['id']}", upload(server, LINE_CSV)
    assert server.get(path).json() == made
    assert server.get(f"{path}/values").json() == {
        "Flux_Jy": [1.5, None],
        "site": ["north", "south"],
    }
    first = server.get("/v1/datasets", limit=1).json()
    second = server.get("/v1/datasets", limit=1, cursor=first["next"]).json()
    assert first["datasets"] + second["datasets"] == [newer, made]
    assert server.http.delete(path).status_code == 204
    problem(server.http.get(path), 404)
    problem(check(server, LINE_MODEL, made["id"]), 404)
    assert not (server.data_dir / "datasets" / made["id"]).exists()


def test_a_job_outlives_its_data_set(server):
    dataset = upload(server, LINE_CSV)["id"]
    job = server.run(line(steps=20) | {"data": {}, "datasets": [dataset]})
    server.http.delete(f"/v1/datasets/{dataset}")
    server.act(job, "extend", steps=40)
    server.finished(job)
    assert server.npz(job) == server.npz(server.run(line(steps=40)))
    spec = server.get(f"/v1/jobs/{job}/spec").json()
    assert (spec["data"], spec["datasets"]) == (LINE_DATA, [])
    assert server.npz(server.run(spec)) == server.npz(job)


def test_a_name_given_twice_matters_only_if_it_is_used(server):
    first, second = (upload(server, LINE_CSV, filename=f)["id"] for f in ("a.csv", "b.csv"))
    fault = problem(check(server, LINE_MODEL, first, second))
    assert "in both a.csv and b.csv" in fault["msg"]
    assert fault["ctx"]["line"] == 3
    assert "in both `data`" in problem(check(server, LINE_MODEL, first, data={"y": [1]}))["msg"]
    assert check(server, LINE_MODEL, first, data={"note": 1}).is_success
    assert check(
        server, "param x\nb_y ~ normal(x, 1)", first, first, {"id": second, "prefix": "b"}
    ).is_success
    twice = upload(server, "B-V,B+V,pi,pi\n1,2,3,4\n")["id"]
    assert "`B_V_2` for 'B+V'" in problem(check(server, "param a ~ normal(B_V, 1)", twice))["msg"]
    assert "`pi_3`" in problem(check(server, "param a ~ normal(pi, 1)", twice))["msg"]


@pytest.mark.parametrize("cell", ["<0.3", r"\nodata"])
def test_text_among_numbers_is_reported_twice(server, cell):
    made = upload(server, f"y\n1\n{cell}\n2\n")
    assert f"'{cell}' on line 3" in made["warnings"][0]["message"]
    assert (
        f"'{cell}' on line 3"
        in problem(check(server, "param a\ny ~ normal(a, 1)", made["id"]))["msg"]
    )


def test_missing_cells_spare_keys_and_near_names(server):
    model, gap = "param a\ny ~ normal(a, 1)", upload(server, "x,y\n1,2\n3,\n5,6\n")["id"]
    assert "row 1" in problem(check(server, model, gap))["msg"]
    assert "1 of 3" in check(server, model, gap, drop_missing=True).json()["warnings"][0]["message"]
    spare = upload(server, '{"y": [1, 2], "a": 25, "sigma": 1}', filename="stan.json")["id"]
    assert [w["code"] for w in check(server, model, spare).json()["warnings"]] == ["hidden_data"]
    assert "`sigma`" in problem(check(server, "param a ~ normal(0, sigm)", spare))["msg"]


def test_predictions_at_a_data_sets_values(server, line_result):
    grid = upload(server, "x\n0\n100\n")["id"]
    reply = server.act(line_result.info["id"], "predictive", datasets=[grid], names=["line"])
    assert np.allclose(np.mean(reply.json()["values"]["line"], axis=0), [1.14, 198.1], atol=2)


def test_an_upload_sent_twice_is_one_data_set(server):
    key = {"Idempotency-Key": "an upload"}
    assert upload(server, LINE_CSV, headers=key) == upload(server, LINE_CSV, headers=key)
    assert problem(post(server, "x\n1\n", headers=key))["type"] == "idempotency_key"


def test_a_form_is_not_taken_for_a_table(server):
    reply = server.http.post("/v1/datasets?filename=a.csv", files={"file": LINE_CSV})
    assert "--data-binary" in problem(reply)["msg"]


@pytest.mark.slow
def test_limits_and_housekeeping(tmp_path):
    limits = {"max_upload_bytes": 50_000, "max_dataset_bytes": 100_000, "max_body_bytes": 100_000}
    with Server(tmp_path, "--no-worker", orphan_seconds=0.3, **limits) as server:
        dataset = upload(server, LINE_CSV)["id"]
        job = server.submit(line() | {"data": {}, "datasets": [dataset]})
        (orphan := tmp_path / "jobs" / job / f"{0:016}.npy").touch()
        assert "MAX_UPLOAD_BYTES" in problem(post(server, b"1\n" * 30_000), 413)["msg"]
        assert "MAX_DATASET_BYTES" in problem(post(server, b"x\n" + b"1\n" * 20_000), 413)["msg"]
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("x.npy", bytes(10**6))
        for filename in ("packed.npz", "packed.xlsx"):
            assert "unpacked" in problem(post(server, packed.getvalue(), filename), 413)["msg"]
        eventually(lambda: not orphan.exists())
        assert server.get(f"/v1/jobs/{job}/spec").json()["data"] == LINE_DATA
        assert server.get(f"/v1/datasets/{dataset}/values").json()["y"] == LINE_DATA["y"]
