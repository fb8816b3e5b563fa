"""The archives that `make_archive` has made, one for each release."""

import json
import tarfile
from pathlib import Path

FOLDER = Path(__file__).parent / "releases"


class Release:
    def __init__(self, path):
        self._path, self.name = path, path.name.partition(".")[0]
        with tarfile.open(path) as archive:
            record = json.load(archive.extractfile("record.json"))
        self.users, self.revoked_token = record["users"], record["revoked_token"]
        self.datasets, self.jobs = record["datasets"], record["jobs"]
        for entry in self.jobs.values():
            if (job := entry["answers"]["job"])["status"] == "running":
                del job["progress"]["eta_seconds"]  # a job with no worker has no end in sight

    def unpack(self, folder):
        """Give the folder `data`, `backup` and `client`."""
        with tarfile.open(self._path) as archive:
            archive.extractall(folder, filter="data")
        return folder

    def __str__(self):
        return self.name


def releases():
    found = [Release(path) for path in sorted(FOLDER.glob("*.tar.xz"))]
    assert found, f"{FOLDER} holds no archive"
    return found
