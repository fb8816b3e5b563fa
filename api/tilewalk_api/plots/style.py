"""What the figures share: their look, their labels, and the choice of what to show."""

import math
import sys
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import Fault, Refusal, suggestion
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.names import UnknownName, places_of
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.chains import JobDraws, StoredChain
from tilewalk_jobs.tables import Job

from tilewalk_api.exports.selection import choose_values, default_values

INK, WARNING = "#1f5a96", "#b3261e"
ENSEMBLE_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")  # Okabe-Ito
GROUP_COLOURS = (*ENSEMBLE_COLOURS, "#332288", "#999933", "#882255", "#777777")  # and Tol's
_FIXED_TEXTS = ("residual", "count", "row")
STYLE: Any = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.linewidth": 0.8,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.use_mathtext": True,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # text stays text, as journals ask
    "svg.hashsalt": "tilewalk",  # so that the same figure has the same bytes
}


def as_text(text: str, most: int = 30) -> str:
    """Users' text, with nothing in it that Matplotlib would set as mathematics."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return (text if len(text) <= most else text[: most - 1] + "\u2026").replace("$", r"\$")


@dataclass
class Subject:
    job: Job
    catalogue: Catalogue
    value_names: list[str]
    draws: JobDraws
    names: list[str]  # as asked for
    x: str | None
    by: str | None
    labels: dict[str, str] = field(default_factory=dict)  # the user's, by name
    units: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # for the foot of the figure

    def known(self, name: str) -> str:
        """The usual spelling of a name that some figure of the job may show."""
        try:
            places = places_of(self.value_names, [name])
        except UnknownName as unknown:
            others = {*self.model.data, *(term.text for term in self.model.terms), *_FIXED_TEXTS}
            if name.removeprefix("predicted ") in others:
                return name
            hint = unknown.hint or suggestion(name, others)
            message = f"The job has no value, data or observation `{name[:60]}`.{hint}"
            raise Fault("unknown_name", message) from None
        return self.value_names[places[0]] if "[" in name and places else name

    @cached_property
    def summary(self) -> dict[str, Any]:
        return dict(self.catalogue.summary(self.job)["parameters"])

    @cached_property
    def model(self) -> Model:
        return self.catalogue.spec(self.job.id).compile(self.catalogue.settings)

    def centred(self, draws: Array, places: list[int]) -> Array:
        """Each angle within half a turn of its circular mean, as the summary has it."""
        for column, period in zip(self.model.angles.columns, self.model.angles.period, strict=True):
            mean = self.summary.get(self.value_names[column], {}).get("mean")
            if column in places and mean is not None:
                angle = draws[..., places.index(column)]
                angle -= period * np.round((angle - mean) / period)
        return draws

    def values(self, by_default: int, at_most: int) -> tuple[list[int], StoredChain]:
        """The places of the values to show, and their draws."""
        asked = choose_values(self.value_names, self.names)
        places = asked[:at_most] or default_values(
            self.value_names, self.draws, self.summary, by_default
        )
        if len(places) < (offered := len(asked or self.value_names)):
            self.notes.append(
                f"{len(places)} of {offered:,} values are shown. Choose others with `names`."
            )
        chain = self.draws.covering(places)
        if chain.stride > 1:
            self.notes.append(f"From one draw in {chain.stride}, since `keep` leaves some out.")
        return places, chain

    def subscript(self, place: int) -> str:
        """An element's label, or else its position."""
        name = self.value_names[place]
        return self.summary.get(name, {}).get("label") or name.partition("[")[2].removesuffix("]")

    def label(self, place: int) -> str:
        name, inside = self.value_names[place], self.subscript(place)
        whole = name.partition("[")[0]
        if inside and name not in self.labels and whole in self.labels:
            return self.labels[whole] + as_text(f"[{inside}]")
        return self.labels.get(name, as_text(f"{whole}[{inside}]" if inside else name))

    def caption(self, name: str, most: int = 30) -> str:
        return self.labels.get(name, as_text(name, most))

    def unit(self, name: str) -> str:
        """An element has its array's, and a prediction its observation's."""
        whole = name.removeprefix("predicted ").partition("[")[0]
        return self.units.get(name, self.units.get(whole, ""))


@dataclass(frozen=True)
class Scale:
    """Takes a large offset and power of ten out of the ticks, and puts them in the label."""

    offset: float = 0.0
    power: int = 0

    @classmethod
    def of(cls, low: float, high: float) -> "Scale":
        if not 0 < (half := high / 2 - low / 2) < math.inf:  # the whole width may overflow
            return cls()
        offset = 0.0
        if min(abs(low), abs(high)) / 2000 > half:
            offset = round(float(low + half), -math.ceil(math.log10(2 * half)))
        power = math.floor(math.log10(max(abs(low - offset), abs(high - offset))))
        return cls(offset, 0 if -3 < power < 5 else max(power, sys.float_info.min_10_exp))

    @classmethod
    def covering(cls, values: Array) -> "Scale":
        finite = values[np.isfinite(values)]
        return cls.of(finite.min(), finite.max()) if len(finite) else cls()

    def apply(self, values: Array) -> Array:
        scaled: Array = (values - self.offset) / 10.0**self.power
        return scaled

    def label(self, name: str, unit: str = "", joint: str = " ") -> str:
        if self.offset:
            sign = "\u2212" if self.offset > 0 else "+"
            name = f"{name} {sign} {abs(self.offset):.15g}"
        unit = f"$10^{{{self.power}}}$ {unit}".rstrip() if self.power else unit
        return f"{name}{joint}[{unit}]" if unit else name


def shown_range(values: Array) -> tuple[float, float] | None:
    """Nearly all of the values, but not the far tails that would squash the rest."""
    finite = values[np.isfinite(values)]
    if not len(finite) or finite.min() == finite.max():
        return None
    # Halved, since walkers that have run away may be further apart than any float.
    low, inner_low, inner_high, high = np.quantile(finite / 2, [0.0005, 0.05, 0.95, 0.9995])
    if reach := 2 * (inner_high - inner_low):
        return 2 * max(low, inner_low - reach), 2 * min(high, inner_high + reach)
    return finite.min(), finite.max()


def nothing_to_draw(message: str) -> Refusal:
    return Refusal(Fault("nothing_to_draw", message, ("names",)))
