"""From a request for a figure to its bytes."""

import io
import textwrap
import warnings
from importlib import import_module
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.tables import ACTIVE, Job

from tilewalk_api.plots.captions import read_captions
from tilewalk_api.plots.style import STYLE, WARNING, Subject, as_text

_DOTS_PER_INCH, _MOST_DOTS = 150, 3000
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def render(
    job_id: str,
    kind: str,
    form: str,
    catalogue: Catalogue,
    label: list[str],
    unit: list[str],
    **choice: Any,
) -> bytes:
    matplotlib.use("agg")
    job = catalogue.get(job_id)
    subject = Subject(job, catalogue, *catalogue.draws(job_id), **choice)
    with warnings.catch_warnings(action="ignore"), matplotlib.rc_context(STYLE):
        subject.labels = read_captions(label, "label", subject.known)
        subject.units = read_captions(unit, "unit", subject.known)
        figure: Figure = import_module(f"tilewalk_api.plots.{kind}").draw(subject)
        _add_notes(figure, job, subject.notes)
        output = io.BytesIO()
        figure.savefig(
            output,
            format=form,
            dpi=min(_DOTS_PER_INCH, _MOST_DOTS / max(figure.get_size_inches())),
            bbox_inches="tight",
            metadata=_UNDATED.get(form),
        )
    return output.getvalue()


def _add_notes(figure: Figure, job: Job, notes: list[str]) -> None:
    """A figure travels without its job's warnings, so it says itself when it cannot be trusted."""
    if job.sampler.get("prior_only"):
        text = "Prior only: the likelihood was not used."
        top = figure.get_tightbbox().y1 + 0.08  # in inches
        figure.text(
            0.5,
            top / figure.get_figheight(),
            text,
            ha="center",
            va="bottom",
            color=WARNING,
            fontweight="bold",
        )
    if not job.converged:
        notes = ["Still running." if job.status in ACTIVE else "Not converged.", *notes]
    if notes:
        text = textwrap.fill(as_text(" ".join(notes), 600), int(14 * figure.get_figwidth()))
        colour = "0.35" if job.converged else WARNING
        figure.text(0.5, 0, text, ha="center", va="top", color=colour, fontsize=9)
