"""`tilewalk.Result`: what a job has found."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewalk import files
from tilewalk.comparison import Loo, fetch_comparison
from tilewalk.connection import Connection, job_path
from tilewalk.data import Datasets, sent
from tilewalk.errors import Json, refusal, warn
from tilewalk.installed import optional
from tilewalk.summary import Summary, array_shape, labelled_names

Array = NDArray[np.float64]


class _Chain(NamedTuple):
    values: Array
    log_prob: Array
    names: list[str]


class Result:
    """Made by `Job.wait` and `Job.result`. The draws are downloaded once, when first used."""

    def __init__(self, connection: Connection, info: Json, summary: Json) -> None:
        self._connection, self._info = connection, info
        self._summary = Summary.of_job(summary, info)
        self._chain: _Chain | None = None

    @property
    def info(self) -> dict[str, Any]:
        """The job when this result was made: its warnings, resolved sampler, timings and so on."""
        return self._info

    @property
    def converged(self) -> bool:
        return bool(self._info["converged"])

    @property
    def summary(self) -> Summary:
        """`parameters`, `best` and `log_evidence`. It prints as a table."""
        return self._summary

    @property
    def names(self) -> list[str]:
        """Of the chain's last axis: each element of the parameters, then of the derived values.

        For a job with `keep`, only those that it lists.
        """
        if self._info["sampler"].get("keep") is not None:
            return list(self._fetch_chain().names)
        return list(self._summary["parameters"])

    @property
    def draws(self) -> Mapping[str, Array]:
        """The draws of each value, of shape (all draws, *the value's shape)."""
        return _Draws(self.names, self.get_chain(flat=True), self._summary["parameters"])

    def get_chain(self, *, flat: bool = False, discard: int = 0, thin: int = 1) -> Array:
        """Return the shape (draws, walkers, values), or with `flat`, (all draws, values)."""
        return _part(self._fetch_chain().values, flat, discard, thin)

    def get_log_prob(self, *, flat: bool = False, discard: int = 0, thin: int = 1) -> Array:
        """Return the model's log density at each draw of `get_chain`."""
        return _part(self._fetch_chain().log_prob, flat, discard, thin)

    def predict(
        self,
        data: Any = None,
        *,
        names: Sequence[str] | None = None,
        draws: int = 200,
        seed: int | None = None,
        datasets: Datasets = (),
    ) -> dict[str, Array]:
        """Return draws of the model's named values, and replicates of its observations, by name.

        `data` replaces the job's variables of the same names. Each array has the shape
        (draws, *the value's shape).
        """
        wanted = [names] if isinstance(names, str) else None if names is None else list(names)
        with sent(self._connection, data, datasets) as fields:
            body = fields | {"names": wanted, "draws": draws, "seed": seed}
            reply = self._connection.json("POST", job_path(self._id, "predictive"), body)
        for note in reply["notes"] + (reply["skipped"] if wanted is None else []):
            warn(note)
        found = reply["values"] | {k: v["replicates"] for k, v in reply["variables"].items()}
        return {k: np.array(v, float) for k, v in found.items() if wanted is None or k in wanted}

    def loo(self, *, names: Sequence[str] | None = None, pointwise: bool = False) -> dict[str, Any]:
        """Return `elpd`, `se`, `p_loo` and `pareto_k`, of leave-one-out cross-validation.

        `names` picks some of the observations, and `pointwise` adds each unit's figures. It covers
        all the draws that the job has by now, and prints as a table.
        """
        path = job_path(self._id, "loo")
        reply = Loo(self._connection.json("GET", path, names=names, pointwise=pointwise))
        for warning in reply["warnings"]:
            warn(warning["message"])
        return reply

    def to_arviz(self, **options: Any) -> Any:
        """Return ArviZ's `InferenceData`, with the options of `save`.

        For ArviZ's R-hat and ESS, give `chains="ensembles"`. `arviz.loo` needs `log_likelihood`.
        """
        arviz = optional("arviz", "`to_arviz`", "arviz h5netcdf h5py")
        with tempfile.TemporaryDirectory(prefix="tilewalk-") as folder:
            self.save(path := Path(folder, "chain.nc"), **options)
            inference = arviz.from_netcdf(path)
            for group in inference.values():
                group.load().close()
        return inference

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        names: Sequence[str] | None = None,
        discard: int = 0,
        thin: int = 1,
        chains: Literal["walkers", "ensembles"] | None = None,
        log_likelihood: bool | Literal["joint"] = False,
        log_prior: bool = False,
        posterior_predictive: bool = False,
    ) -> None:
        """Save as `.npz`, `.csv`, `.json`, `.nc` (ArviZ), `.h5` (emcee) or `.zip` (Stan).

        With `chains="ensembles"`, a chain is an ensemble's walkers end to end. The last three
        options add groups to a `.nc` file.
        """
        query: Json = {"names": names, "discard": discard, "thin": thin, "chains": chains}
        query["log_likelihood"], query["log_prior"] = log_likelihood, log_prior or None
        query["posterior_predictive"] = posterior_predictive or None
        files.save_chain(self._connection, self._id, Path(path).expanduser(), **query)

    def plot(
        self,
        kind: str,
        path: str | os.PathLike[str],
        *,
        names: Sequence[str] | None = None,
        x: str | None = None,
        by: str | None = None,
        labels: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        """Save the `corner`, `trace`, `fit` or `forest` plot as `.png`, `.pdf` or `.svg`.

        `x` is the fit's axis, and `by` the data whose groups get a curve each. `labels` and `units`
        give text for values, data and observations by name, with TeX between dollar signs.
        """
        query: Json = {"names": names, "x": x, "by": by}
        for field, texts in (("label", labels), ("unit", units)):
            if texts is not None and not isinstance(texts, Mapping):
                raise refusal(f"`{field}s` is a dict by name, such as {{'m': 'slope'}}.")
            query[field] = [f"{name}={text}" for name, text in (texts or {}).items()]
        files.save_plot(self._connection, self._id, kind, Path(path).expanduser(), **query)

    def __repr__(self) -> str:
        verdict = "converged" if self.converged else "not converged"
        return f"<tilewalk.Result of job {self._id}, {verdict}>"

    @property
    def _id(self) -> str:
        return str(self._info["id"])

    def _fetch_chain(self) -> _Chain:
        if self._chain is None:
            values, log_prob, names = download_chain(self._connection, self._id)
            # The job may have gone on since, and the draws must be those of the summary.
            stored = self._info["progress"]["steps"] // (self._info["sampler"]["thin"] or 1)
            self._chain = _Chain(values[:stored], log_prob[:stored], names)
        return self._chain


def compare(
    results: Iterable[Result] | Mapping[str, Result], *, names: Sequence[str] | None = None
) -> dict[str, Any]:
    """Compare results from one server by LOO and by their evidence, or raise `Refused`.

    `jobs` lists them, the best first, and it prints as a table. A dict's keys name its results.
    """
    listed = list(results.values() if isinstance(results, Mapping) else results)
    if len(listed) < 2 or not all(isinstance(result, Result) for result in listed):
        raise refusal("Give two or more results, as in `compare([first.wait(), second.wait()])`.")
    if len({result._connection.url for result in listed if result._connection.private}) > 1:
        raise refusal("These results are on different servers. Submit them through one client.")
    ids = [result._id for result in listed]
    comparison = fetch_comparison(listed[0]._connection, ids, names)
    if isinstance(results, Mapping):
        labels = dict(zip(ids, map(str, results), strict=True))
        for job in comparison["jobs"]:
            job["name"] = labels[job["id"]]
    for message in comparison.messages():
        warn(message)
    return comparison


def download_chain(connection: Connection, job_id: str, **query: int) -> _Chain:
    with tempfile.TemporaryFile() as file:
        connection.download(job_path(job_id, "chain"), file, format="npz", **query)
        arrays = np.load(file)
        return _Chain(arrays["chain"], arrays["log_prob"], arrays["names"].tolist())


def _part(array: Array, flat: bool, discard: int, thin: int) -> Array:
    if discard < 0 or thin < 1:
        raise refusal("`discard` must be 0 or more, and `thin` 1 or more.")
    part = array[discard + thin - 1 :: thin]  # as emcee counts
    return part.reshape(len(part) * part.shape[1], *part.shape[2:]) if flat else part


class _Draws(Mapping[str, Array]):
    """An array's elements, `b[0]` or `b[north]`, can be looked up too, or alone if kept alone."""

    def __init__(self, names: list[str], flat: Array, rows: Mapping[str, Json]) -> None:
        self._names, self._flat = names, flat
        self._elements = {name: place for place, name in enumerate(names)}
        missing = {name for name in rows if name not in self._elements}
        self._labelled = labelled_names(rows)
        self._not_kept = missing | {name.partition("[")[0] for name in missing}
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            whole = name.partition("[")[0]
            self._places.setdefault(name if whole in self._not_kept else whole, []).append(place)

    def __getitem__(self, name: str) -> Array:
        name = self._labelled.get(name, name)
        if name in self._elements:
            return self._flat[:, self._elements[name]].copy()
        if name in self._not_kept:
            raise KeyError(
                f"The job's `keep` leaves out draws of `{name}`. Run it again with that in `keep`, "
                "or get a sample from `predict(names=...)`."
            )
        places = self._places[name]
        return self._flat[:, places].reshape(-1, *array_shape([self._names[p] for p in places]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"<{len(self._flat):,} draws of {', '.join(self)}>"
