"""The replies of LOO and of a comparison, as dicts that print as tables."""

from collections.abc import Sequence
from typing import Any

from tilewalk.connection import Connection
from tilewalk.digits import MISSING, rounded
from tilewalk.errors import Json, printable
from tilewalk.summary import aligned


def _plus_minus(value: float, error: float) -> str:
    return " +/- ".join(rounded([value, error], 10 * error or 10))


def _cells(row: Json) -> list[str]:
    k = row["pareto_k"]
    largest = "inf" if k["max"] is None else f"{k['max']:.2f}"
    elpd = _plus_minus(row["elpd"], row["se"])
    return [elpd, f"{row['p_loo']:.1f}", largest, f"{k['above_threshold']:,}"]


_HEADINGS = ["elpd", "p_loo", "max k", "high k"]


def _units(row: Json) -> str:
    return printable(f"Left out in turn: {row['units']:,} units, each {row['unit']}.")


class _Table(dict[str, Any]):
    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(repr(self))


class Loo(_Table):
    """`elpd`, `se`, `p_loo`, `pareto_k`, `unit` and `warnings`."""

    def __repr__(self) -> str:
        return f"{aligned([_HEADINGS, _cells(self)], left=0)}\n\n{_units(self)}"


class Comparison(_Table):
    """`jobs`, the best first, each with its LOO, `elpd_diff`, `se_diff` and `log_evidence`."""

    def __repr__(self) -> str:
        jobs = self["jobs"]
        rows = [["job", "difference", *_HEADINGS, "log evidence"]]
        for job in jobs:
            evidence = job["log_evidence"]
            rows.append(
                [
                    _label(job),
                    "best" if job is jobs[0] else _plus_minus(job["elpd_diff"], job["se_diff"]),
                    *_cells(job),
                    _plus_minus(evidence["value"], evidence["error"]) if evidence else MISSING,
                ]
            )
        if not any(job["log_evidence"] for job in jobs):
            rows = [row[:-1] for row in rows]
        return f"{aligned(rows)}\n\n{_units(jobs[0])}"

    def messages(self) -> list[str]:
        """Of all its warnings, and its jobs'."""
        own = [f"{_label(job)}: {w['message']}" for job in self["jobs"] for w in job["warnings"]]
        return [*(warning["message"] for warning in self["warnings"]), *own]


def _label(job: Json) -> str:
    return f"{job['id']} ({job['name'][-40:]})" if job["name"] else str(job["id"])


def fetch_comparison(
    connection: Connection, job_ids: Sequence[str], names: Sequence[str] | None
) -> Comparison:
    return Comparison(connection.json("GET", "v1/comparison", job=list(job_ids), names=names))
