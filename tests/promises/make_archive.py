"""Make a release's archive: `python -m tests.promises.make_archive COMMIT`.

The commit's own server runs the scenario. The archive holds its data folder (`data`), a backup of
that (`backup`), its client's source (`client`), and what it answered (`record.json`).
"""

import io
import json
import os
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.promises.answers import dataset_answers, job_answers, user_answers
from tests.promises.release import FOLDER
from tests.promises.scenario import FILES, JOBS
from tests.service.harness import eventually
from tests.service.lab import Lab

# No route stops a job at a chosen slice. These triggers do, by giving it a device that is absent.
_ADD_STOPS = """
CREATE TABLE stops (name TEXT, phase TEXT, slices INTEGER);
CREATE TRIGGER stop_at_once AFTER INSERT ON jobs BEGIN
    UPDATE jobs SET device = 'ipu' WHERE name IN (SELECT name FROM stops WHERE slices = 0);
END;
CREATE TRIGGER stop_later AFTER UPDATE OF checkpoint ON jobs BEGIN
    UPDATE stops SET slices = slices - 1
        WHERE name = NEW.name AND phase = json_extract(NEW.progress, '$.phase');
    UPDATE jobs SET device = 'ipu' WHERE name IN (SELECT name FROM stops WHERE slices = 0);
END;
"""
_REMOVE_STOPS = """
DROP TRIGGER stop_at_once; DROP TRIGGER stop_later; DROP TABLE stops;
UPDATE jobs SET device = 'cpu';
"""


def _git(*arguments):
    return subprocess.run(["git", *arguments], check=True, stdout=subprocess.PIPE).stdout


def _command(lab, *arguments):
    done = lab.command(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def _connect(lab):
    return closing(sqlite3.connect(lab.data_dir / "tilewalk.sqlite", 60, isolation_level=None))


def _submit(user, name, job, datasets):
    spec = job.target.spec | {"name": name, "group": "kept", "sampler": {"seed": 1} | job.sampler}
    spec["datasets"] = [datasets[filename]["id"] for filename in spec.get("datasets", [])]
    posted = json.dumps(spec)
    headers = {"Idempotency-Key": name, "Content-Type": "application/json"}
    reply = user.http.post("/v1/jobs", content=posted, headers=headers).raise_for_status()
    return {
        "id": reply.json()["id"],
        "owner": job.owner,
        "state": job.state,
        "posted": posted,
        "posterior": job.target.posterior,
        "log_evidence": job.target.log_evidence if "temperatures" in job.sampler else None,
    }


def _fill(lab, tokens):
    """Run the scenario in slices of one stride each, and return its data sets and jobs."""
    server = lab.server(slice_seconds=1e-6)
    users = {name: lab.signed_in(server, token) for name, token in tokens.items()}
    datasets, jobs = {}, {}
    for filename, content in FILES.items():
        reply = users["ada"].http.post(f"/v1/datasets?filename={filename}", content=content)
        datasets[filename] = {"id": reply.raise_for_status().json()["id"], "owner": "ada"}
    with _connect(lab) as database:
        database.executescript(_ADD_STOPS)
        for name, job in JOBS.items():
            user = users[job.owner]
            if job.stop:
                database.execute("INSERT INTO stops VALUES (?, ?, ?)", (name, *job.stop))
            jobs[name] = _submit(user, name, job, datasets)
            _await_stop(user, jobs[name]["id"], job)
        for name, job in JOBS.items():
            if job.state == "cancelled":
                user, job_id = users[job.owner], jobs[name]["id"]
                user.act(job_id, "cancel").raise_for_status()
                database.execute("DELETE FROM stops WHERE name = ?", (name,))
                database.execute("UPDATE jobs SET device = 'cpu' WHERE name = ?", (name,))
                assert user.job(job_id, wait=60)["status"] == "cancelled"
    return datasets, jobs


def _await_stop(user, job_id, job):
    def stopped():
        found = user.job(job_id)
        return (found["device"] == "ipu" or found["finished_at"]) and found

    found = eventually(stopped)
    if job.stop:
        assert not found["finished_at"], f"{found['name']} ended before its stop"
    else:
        assert found["status"] == "succeeded", found


def _write(folder):
    """Write the data folder and the backup, and return the record."""
    with Lab(folder / "data") as lab:
        tokens = {
            "root": _command(lab, "users", "add", "root", "--admin"),
            "ada": _command(lab, "users", "add", "ada"),
            "ben": _command(lab, "users", "add", "ben"),
        }
        revoked = _command(lab, "users", "add", "gone")
        _command(lab, "users", "revoke", "gone")
        _command(lab, "users", "quota", "ben", "--stored-bytes", "2GiB", "--queued-jobs", "7")
        datasets, jobs = _fill(lab, tokens)
    with _connect(lab) as database:
        # The rows of devices, and the pages that they leave free, hold this machine's name.
        database.executescript(f"{_REMOVE_STOPS} DELETE FROM devices; VACUUM;")
    with Lab(folder / "data") as lab:
        server = lab.server("--no-worker")
        users = {name: lab.signed_in(server, token) for name, token in tokens.items()}
        for entry in datasets.values():
            entry["answers"] = dataset_answers(users[entry["owner"]], entry["id"])
        for entry in jobs.values():
            entry["answers"] = job_answers(users[entry["owner"]], entry["id"])
        accounts = {n: {"token": u.token, "answers": user_answers(u)} for n, u in users.items()}
        _command(lab, "backup", folder / "backup")
    return {"users": accounts, "revoked_token": revoked, "datasets": datasets, "jobs": jobs}


def _require_anonymous(file, content):
    words = [tempfile.gettempdir() + os.sep, sys.prefix, str(Path.cwd())]
    if file.suffix not in (".npy", ".checkpoint", ".py"):  # a short name is in those by chance
        words.append(socket.gethostname())
    for word in words:
        assert word.encode() not in content, f"{file} holds {word}"


def _pack(folder, path):
    files = [file for file in folder.rglob("*") if file.is_file()]
    with tarfile.open(path, "w:xz", preset=9) as archive:
        for file in sorted(files, key=lambda file: (file.suffix, file)):
            name, content = file.relative_to(folder), file.read_bytes()
            if not {"cache", "__pycache__"} & set(name.parts):
                _require_anonymous(file, content)
                member = tarfile.TarInfo(name.as_posix())  # with no owner and no date
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def main(commit):
    commit = _git("rev-parse", "--short=7", f"{commit}^{{commit}}").decode().strip()
    with tempfile.TemporaryDirectory() as scratch:
        source, folder = Path(scratch, "source"), Path(scratch, "archive")
        with tarfile.open(fileobj=io.BytesIO(_git("archive", commit))) as tree:
            tree.extractall(source, filter="data")
        for name in [name for name in os.environ if name.startswith("TILEWALK_")]:
            del os.environ[name]
        roots = {str(package.parent) for package in source.glob("*/tilewalk*")}
        os.environ["PYTHONPATH"] = os.pathsep.join(roots)
        record = _write(folder)
        (folder / "record.json").write_text(json.dumps(record))
        (source / "client").rename(folder / "client")
        _pack(folder, path := FOLDER / f"{commit}.tar.xz")
    print(f"{path}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
