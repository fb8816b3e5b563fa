"""A job's summary, as a dict that prints as a table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from rich.cells import cell_len

from tilewalk.digits import MISSING, rounded, rounded_quantiles
from tilewalk.errors import Json, printable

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


class Summary(dict[str, Any]):
    """The summary route's reply. `summary["m"]` is short for `summary["parameters"]["m"]`."""

    def __missing__(self, name: str) -> Any:
        return self["parameters"][name]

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
