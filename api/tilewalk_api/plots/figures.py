"""From a request for a figure to its bytes."""

import io
import textwrap
import warnings
from importlib import import_module

import matplotlib
from matplotlib.figure import Figure
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.tables import ACTIVE, Job

from tilewalk_api.plots.style import STYLE, WARNING, Subject, as_text

_DOTS_PER_INCH, _MOST_DOTS = 150, 3000


def render(
    job_id: str, kind: str, form: str, names: list[str], x: str | None, catalogue: Catalogue
) -> bytes:
    matplotlib.use("agg")
    job = catalogue.get(job_id)
    subject = Subject(job, catalogue, *catalogue.draws(job_id), names, x)
    with warnings.catch_warnings(action="ignore"), matplotlib.rc_context(STYLE):
        figure: Figure = import_module(f"tilewalk_api.plots.{kind}").draw(subject)
        _add_notes(figure, job, subject.notes)
        output = io.BytesIO()
        figure.savefig(
            output,
            format=form,
            dpi=min(_DOTS_PER_INCH, _MOST_DOTS / max(figure.get_size_inches())),
            bbox_inches="tight",
            metadata={"CreationDate": None} if form == "pdf" else None,
        )
    return output.getvalue()


def _add_notes(figure: Figure, job: Job, notes: list[str]) -> None:
    """A figure travels without its job's warnings, so it says itself when it cannot be trusted."""
    if not job.converged:
        notes = ["Still running." if job.status in ACTIVE else "Not converged.", *notes]
    if notes:
        text = textwrap.fill(as_text(" ".join(notes), 600), int(14 * figure.get_figwidth()))
        colour = "0.35" if job.converged else WARNING
        figure.text(0.5, 0, text, ha="center", va="top", color=colour, fontsize=9)
