"""A summary as a LaTeX table, which needs no package."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from tilewalk.errors import Json, printable

_ESCAPES = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
}


def escaped(text: str) -> str:
    return printable(text).translate(str.maketrans(_ESCAPES))


def _users(text: str) -> str:
    """A plot's label is plain text or has TeX in it, and either must stay within its cell."""
    if "$" not in text and "\\" not in text:
        return escaped(text)
    return re.sub(r"(\\.)|[%&#]", lambda found: found[1] or escaped(found[0]), text)


def _estimate(row: Json) -> str:
    """The median and 68% interval, down to the second digit of the narrower side."""
    if None in (quantiles := [row["q16"], row["q50"], row["q84"]]):
        return "--"
    low, median, high = quantiles
    if not (sides := [side for side in (median - low, high - median) if side > 0]):
        digits, _, exponent = f"{median:.15g}".partition("e")
        return rf"${digits}\times10^{{{int(exponent)}}}$" if exponent else f"${digits}$"
    first = math.floor(math.log10(max(abs(median), *sides)))
    last = max(Decimal(f"{min(sides):.1e}").adjusted() - 1, first - 16)
    power = 0 if -4 < first < 7 and last < 3 else first
    centre, above, below = (
        f"{Decimal(repr(number)).quantize(Decimal(1).scaleb(last)).scaleb(-power):zf}"
        for number in (median, high - median, median - low)
    )
    text = rf"{centre} \pm {above}" if above == below else f"{centre}^{{+{above}}}_{{-{below}}}"
    return rf"$({text})\times10^{{{power}}}$" if power else f"${text}$"


def tabular(
    rows: Mapping[str, Json],
    labels: Mapping[str, str],
    units: Mapping[str, str],
    caveats: Sequence[str],
) -> str:
    """`labels` and `units` may hold the user's own LaTeX. All other text is escaped."""
    labels, units = ({name: _users(text) for name, text in own.items()} for own in (labels, units))
    lines = [["Parameter", r"Median and 68\% interval", "Unit"]]
    for name, row in rows.items():
        whole, _, inside = name.removesuffix("]").partition("[")
        inside = f"[{escaped(row.get('label') or inside)}]" if inside else ""
        label = labels.get(name, labels.get(whole, escaped(whole)) + inside)
        if label.startswith(("[", "*")):  # or `[Fe/H]` would be an argument of the last row's end
            label = "{}" + label
        lines.append([label, _estimate(row), units.get(name, units.get(whole, ""))])
    columns = "lrl" if units else "lr"
    heading, *body = (" & ".join(line[: len(columns)]).rstrip() + r" \\" for line in lines)
    table = [r"\hline", heading, r"\hline", *body, r"\hline"]
    table += [rf"\multicolumn{{{len(columns)}}}{{l}}{{{text}}} \\" for text in caveats]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *table, r"\end{tabular}"]) + "\n"
