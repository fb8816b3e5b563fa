"""What a server says of the things it stores, in a form that can be kept and compared."""

import hashlib
import io

import numpy as np


def digest(*arrays):
    return hashlib.sha256(b"".join(a.astype("<f8").tobytes() for a in arrays)).hexdigest()


def job_answers(user, job_id):
    path = f"/v1/jobs/{job_id}"
    answers = {"job": user.job(job_id), "spec": user.get(f"{path}/spec").json()}
    if answers["job"]["status"] in ("queued", "running"):
        del answers["job"]["warnings"]  # they speak of the workers, and are not stored
    if answers["job"]["progress"]["steps"]:
        arrays = np.load(io.BytesIO(user.npz(job_id)))
        answers["summary"] = user.summary(job_id)
        # A zip's own bytes depend on Python's version.
        answers["npz"] = {
            "names": arrays["names"].tolist(),
            "shape": list(arrays["chain"].shape),
            "digest": digest(arrays["chain"], arrays["log_prob"]),
        }
        for form in ("json", "csv"):
            content = user.get(f"{path}/chain", format=form).content
            answers[form] = hashlib.sha256(content).hexdigest()
    return answers


def dataset_answers(user, dataset_id):
    path = f"/v1/datasets/{dataset_id}"
    return {"dataset": user.get(path).json(), "values": user.get(f"{path}/values").text}


def user_answers(user):
    usage = user.get("/v1/usage").json()
    return {
        "jobs": [job["id"] for job in user.get("/v1/jobs").json()["jobs"]],
        "datasets": [each["id"] for each in user.get("/v1/datasets").json()["datasets"]],
        "usage": {key: usage[key] for key in ("stored_bytes", "quotas")},  # device time expires
    }


def without_additions(new, old):
    """A later server may add fields beside those that a release gave."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_additions(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_additions, new, old))
    return new
