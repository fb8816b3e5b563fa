"""A job's summary, as a dict that prints as a table."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from rich.cells import cell_len

from tilewalk.digits import MISSING, rounded, rounded_quantiles
from tilewalk.errors import Json, printable
from tilewalk.installed import optional
from tilewalk.latex import tabular

_QUANTILES = {"q05": "5%", "q50": "50%", "q95": "95%"}
HEADINGS = ["name", "mean", "sd", *_QUANTILES.values(), "ess", "rhat"]
_REST = 'All are in `summary["parameters"]`.'
_ALL_ROWS, _FIRST_ELEMENTS = 100, 5  # a longer table has only the first few of each array


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Columns after the first `left` are set right. Nothing is wrapped, or cut to fit."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(place: int, cell: str) -> str:
        room = " " * (widths[place] - cell_len(cell))
        return cell + room if place < left else room + cell

    return "\n".join("  ".join(padded(*item) for item in enumerate(row)).rstrip() for row in cells)


def cells_of(name: str, row: Json) -> list[str]:
    return [
        f"{name} ({row['label']})" if row.get("label") else name,
        *rounded([row["mean"], row["sd"]], row["sd"]),
        *rounded_quantiles([row[column] for column in _QUANTILES], row["sd"]),
        MISSING if row["ess"] is None else f"{row['ess']:.0f}",
        MISSING if row["rhat"] is None else f"{row['rhat']:.3f}",
    ]


def shown_names(names: Iterable[str]) -> list[str]:
    if len(names := list(names)) <= _ALL_ROWS:
        return names
    seen: Counter[str] = Counter()
    shown = []
    for name in names:
        seen[whole := name.partition("[")[0]] += 1
        if seen[whole] <= _FIRST_ELEMENTS:
            shown.append(name)
    return shown


def labelled_names(rows: Mapping[str, Json]) -> dict[str, str]:
    """From `a[north]` to `a[0]`. A bare integer is a position, even if a label is spelled so."""
    return {
        f"{name.partition('[')[0]}[{quote}{label}{quote}]": name
        for name, row in rows.items()
        if (label := row.get("label"))
        for quote in ['"', "'"] + [""] * (not re.fullmatch(r"[-+\d,]+", label))
    }


def array_shape(elements: Sequence[str]) -> tuple[int, ...]:
    first, last = (name.partition("[")[2][:-1].split(",") for name in (elements[0], elements[-1]))
    return tuple(int(end) - int(start) + 1 for start, end in zip(first, last, strict=True))


class Summary(dict[str, Any]):
    """The summary route's reply. `summary["m"]` is short for `summary["parameters"]["m"]`.

    For an array, it has each statistic as an array of that shape.
    """

    _caveats: Sequence[str] = ()

    @classmethod
    def of_job(cls, reply: Json, job: Json) -> "Summary":
        """A table travels without its job's warnings, so like a figure it has its own."""
        summary = cls(reply)
        is_true = {
            "Prior only: the likelihood was not used.": job["sampler"].get("prior_only"),
            "Not converged.": not job["converged"],
        }
        summary._caveats = [text for text in is_true if is_true[text]]
        return summary

    def __missing__(self, name: str) -> Any:
        if name in self["parameters"] or not isinstance(name, str):
            return self["parameters"][name]
        rows = self._chosen([name])
        if len(rows) == 1 and "[" in name:
            return next(iter(rows.values()))
        import numpy as np  # which the commands start without

        return {
            key: np.array(
                [row[key] for row in rows.values()], str if key == "label" else float
            ).reshape(array_shape(list(rows)))
            for key in next(iter(rows.values()))
        }

    def to_frame(self, names: Sequence[str] | None = None) -> Any:
        """Return a pandas data frame, with a row for each value and every digit."""
        pandas = optional("pandas", "`to_frame`")
        rows = self._chosen(names)
        return pandas.DataFrame(list(rows.values()), index=pandas.Index(list(rows), name="name"))

    def to_latex(
        self,
        names: Sequence[str] | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> str:
        """Return a `tabular` of medians and 68% intervals, rounded to two digits of the errors.

        `labels` and `units` are text or LaTeX, by name, and may be the same dicts as a plot's.
        """
        labels, units = self._respelled(labels), self._respelled(units)
        return tabular(self._chosen(names), labels, units, self._caveats)

    def _respelled(self, texts: Mapping[str, str] | None) -> dict[str, str]:
        labelled = labelled_names(self["parameters"])
        return {labelled.get(name, name): text for name, text in (texts or {}).items()}

    def _chosen(self, names: Sequence[str] | None) -> Json:
        """An array's name gives all of it, and an element may be named by its label."""
        rows = self["parameters"]
        if names is None:
            return dict(rows)
        chosen: Json = {}
        labelled = labelled_names(rows)
        for name in [names] if isinstance(names, str) else names:
            name = labelled.get(name, name)
            own = [name] if name in rows else [n for n in rows if n.partition("[")[0] == name]
            if not own:
                raise KeyError(name)
            chosen |= {element: rows[element] for element in own}
        return chosen

    def __repr__(self) -> str:
        return self.text()

    def text(self, rest: str = _REST) -> str:
        """`rest` says where to find the rows that a long table leaves out."""
        rows = self._rows()
        table = aligned([HEADINGS, *rows]) if rows else "No draws yet."
        return "\n\n".join([table, *self._left_out(len(rows), rest), *self._evidence()])

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        rows = self._rows()
        notes = [*self._left_out(len(rows), _REST), *self._evidence()]
        body = "".join(line("td", row) for row in rows)
        table = f"<table><thead>{line('th', HEADINGS)}</thead><tbody>{body}</tbody></table>"
        return table + "".join(f"<p>{escape(text)}</p>" for text in notes)

    def _rows(self) -> list[list[str]]:
        rows = self["parameters"]
        return [cells_of(name, rows[name]) for name in shown_names(rows)]

    def _left_out(self, shown: int, rest: str) -> list[str]:
        total = len(self["parameters"])
        return [f"{shown:,} of {total:,} values are shown. {rest}"] * (shown < total)

    def _evidence(self) -> list[str]:
        if not (evidence := self["log_evidence"]):
            return []
        value, error = rounded([evidence["value"], evidence["error"]], evidence["error"])
        return [f"Log evidence: {value} +/- {error}"]
