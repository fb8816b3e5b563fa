"""Predictions from a chain: replicates of the observations, and draws of the model's values."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.common.faults import Fault, Refusal, listing, suggestion
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.drawing import KEY, drawn_in, keys
from tilewalk_engine.graph.node import Node, building, in_order
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.data import Data, in_codes_of
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.names import UnknownName, places_of
from tilewalk_engine.model.prediction.new_groups import NewGroups
from tilewalk_engine.model.prediction.prediction import Observation, Prediction, with_gaps

# In a Python list and then as JSON, a number takes the memory of this many elements of an array.
_ELEMENTS_PER_NUMBER = 8
# All intermediates of all draws together may be this many times the largest array allowed.
_WORK_PER_ELEMENT = 100

Item = TypeVar("Item", Node, Observation)


def predict(
    model: Model,
    chain: Chain,
    *,
    draws: int,
    seed: int,
    names: list[str] | None,
    new_data: Data | None,
    limits: Limits,
) -> dict[str, Any]:
    """Return `variables`, `values`, `skipped` and `notes`, or raise a `Refusal`.

    All observations are replicated unless `names` picks some. With no `names`, the values are the
    derived ones, and the named ones that depend on parameters. Each array has the draws as its
    first axis, and draw i of every array comes from the same point of the chain.
    """
    try:
        if new_data and model.rerun:
            model, notes = _rerun(model, new_data)
            prediction = Prediction(model, {}, limits)
        else:
            prediction, notes = _prediction(model, new_data or {}, limits)
        selection = _Selection(model, prediction, draws, names, limits)
        generator = np.random.default_rng(seed)
        given = _read_parameters(model, chain, draws, generator)
        prediction.groups.draw(given, generator, draws)
    except Fault as fault:
        raise Refusal(fault) from None
    # Drawn once, so that all the values that rest on one `draw` agree.
    random = drawn_in(list(selection.values.values()))
    given |= zip(random, evaluate(random, given | {KEY: keys(seed, 0, range(draws))}), strict=True)

    def numbers(node: Node) -> AnyArray:
        known = evaluate([node], given)[0] if node.value is None else node.value[..., None]
        return with_gaps(node, known)

    variables = {}
    for name, observation in selection.observations.items():
        # A stream of its own, so that picking other names does not change these replicates.
        stream = np.random.default_rng([seed, 1 + list(prediction.observations).index(name)])
        distribution, observed = observation.distribution, observation.observed
        arguments = map(numbers, distribution.arguments)
        replicates = distribution.draw(stream, (*observation.shape, draws), *arguments)
        if observed is not None and (caveat := prediction.caveat(observation)):
            notes.append(caveat)
        variables[name] = {
            "observed": None if observed is None else _plain(observed),
            "replicates": _plain(np.moveaxis(replicates, -1, 0)),
        }
    values = {
        name: _plain(np.moveaxis(np.broadcast_to(numbers(node), (*node.shape, draws)), -1, 0))
        for name, node in selection.values.items()
    }
    return {"variables": variables, "values": values, "skipped": selection.skipped, "notes": notes}


def _prediction(model: Model, new_data: Data, limits: Limits) -> tuple[Prediction, list[str]]:
    fit = Prediction(model, {}, limits)
    if not new_data:
        return fit, []
    used = fit.data_read
    changed = {n: in_codes_of(model.data[n], n, new) for n, new in new_data.items() if n in used}
    notes = []
    if spare := [name for name in new_data if name not in changed]:
        message = (
            f"The model reads no data called {listing(f'`{name[:40]}`' for name in spare)}."
            f"{suggestion(spare[0], set(used) - set(changed))}"
        )
        if not changed:
            fix = f" It reads {listing(f'`{name}`' for name in used) or 'none'}."
            raise Fault("unknown_name", message + fix, ("data", spare[0]))
        notes.append(message)
    prediction = Prediction(model, changed, limits, fit)
    while not prediction.groups.close():
        prediction = Prediction(model, changed, limits, fit, prediction.groups.barred)
    for name in sorted(changed.keys() - fit.converted):
        _check_labels(name, model.data[name].labels, changed[name].labels, prediction.groups)
    return prediction, notes + prediction.notes


def _rerun(model: Model, new_data: Data) -> tuple[Model, list[str]]:
    """As Stan generates quantities for a fit: the whole program runs again, at the new data."""
    assert model.rerun is not None
    if spare := [name for name in new_data if name not in model.data]:
        message = (
            f"The program declares no data `{spare[0][:40]}`.{suggestion(spare[0], model.data)}"
        )
        raise Fault("unknown_name", message, ("data", spare[0]))
    again = model.rerun(model.data | new_data)
    fitted, wanted = ({p.name: p.shape for p in each.parameters} for each in (model, again))
    if changed := [name for name in fitted | wanted if fitted.get(name) != wanted.get(name)]:
        message = (
            f"The new data changes the size of the parameter `{changed[0]}`, which was fitted."
        )
        raise Fault("shapes", message, ("data",))
    return again, ["`transformed data` is computed anew, with any means and scales that it takes."]


def _check_labels(
    name: str, fitted: tuple[str, ...] | None, new: tuple[str, ...] | None, groups: NewGroups
) -> None:
    """A label that the fit never saw means something only as a new group."""
    parameters = groups.by_column.get(name, [])
    if fitted and new and new != fitted and groups.grown.keys().isdisjoint(parameters):
        unseen, known = (listing(repr(x[:40]) for x in xs) for xs in (new[len(fitted) :], fitted))
        reason = f" {groups.barred[parameters[0]]}" if parameters else ""
        message = f"The fit never saw {unseen} in `{name}`.{reason} Use its labels: {known}."
        raise Fault("unknown_label", message, ("data", name))


class _Selection:
    """What one reply holds. Something asked for is given or refused; the rest may be skipped."""

    def __init__(
        self,
        model: Model,
        prediction: Prediction,
        draws: int,
        names: list[str] | None,
        limits: Limits,
    ) -> None:
        if draws < 1:
            raise Fault("draws", "Ask for at least one draw.", ("draws",))
        fewer = "Ask for fewer `draws`."
        size = model.dimensions + sum(p.value.size for p in prediction.groups.grown.values())
        limits.check("max_elements", draws * size, "Parameter values", fewer, ("draws",))
        self.skipped = list(prediction.unreplicated)
        self._failed: list[str] = []
        self._draws, self._limits, self._asked = draws, limits, set(names or ())
        self._parameters = {parameter.value for parameter in model.parameters}
        self._numbers = self._work = 0  # for each draw
        for name in self._asked.difference(prediction.observations):
            if "[" in name and (element := _element(model, prediction, name)):
                prediction.values[name] = element
        known = [*prediction.observations, *prediction.values]
        for name in sorted(self._asked.difference(known)):
            fix = suggestion(name, known) or f" It has {listing(f'`{n[:40]}`' for n in known)}."
            message = f"The model has no value or observation `{name[:60]}`.{fix}"
            raise Fault("unknown_name", message, ("names",))
        observed = [name for name in prediction.observations if name in self._asked]
        if names is None:
            own = {parameter.name for parameter in model.parameters}
            varying = {name for name, node in model.named.items() if node.value is None} - own
            varying.update(quantity.name for quantity in model.derived)
            self.observations = self._admit(
                prediction.observations, list(prediction.observations), True
            )
            self.values = self._admit(
                prediction.values, [n for n in prediction.values if n in varying]
            )
        else:
            self.values = self._admit(
                prediction.values, [n for n in names if n in prediction.values]
            )
            self.observations = self._admit(
                prediction.observations, observed or [*prediction.observations]
            )
        if self._failed and not self.values and not self.observations:
            raise Fault("not_computable", self._failed[0], ("data",))

    def _admit(
        self, offered: dict[str, Item | str], names: list[str], must_fit: bool = False
    ) -> dict[str, Item]:
        admitted = {}
        for name in dict.fromkeys(names):
            item = offered[name]
            if isinstance(item, str):
                if name in self._asked:
                    raise Fault("not_computable", item, ("names",))
                self._failed.append(item)
                self.skipped.append(item)
            elif (excess := self._charge(name, item)) is None:
                admitted[name] = item
            elif must_fit or name in self._asked:
                raise Fault("limit", excess, ("draws",))
            else:
                self.skipped.append(excess)
        return admitted

    def _charge(self, name: str, item: Node | Observation) -> str | None:
        """Count an item against the limits, or return why there is no room for it."""
        roots = [item] if isinstance(item, Node) else item.distribution.arguments
        nodes = in_order(roots, self._parameters)
        numbers = self._numbers + math.prod(max(size, 1) for size in item.shape)
        work = self._work + sum(node.size for node in nodes if node.value is None)
        if isinstance(item, Observation) and item.distribution.family.categories:
            work += math.prod(item.shape) * item.distribution.width
        cost = max(numbers * _ELEMENTS_PER_NUMBER, work // _WORK_PER_ELEMENT)
        if (room := self._limits.max_elements // cost) < self._draws:
            return (
                f"With `{name[:60]}`, of shape {item.shape}, a reply has room for {room:,} draws "
                f"(TILEWALK_MAX_ELEMENTS), not {self._draws:,}. Ask for fewer `draws` or `names`, "
                "or predict at fewer points."
            )
        self._numbers, self._work = numbers, work
        return None


def _element(model: Model, prediction: Prediction, asked: str) -> Node | str | None:
    """`a[0]` or `a[north]`, of a parameter or a derived value."""
    name = asked.partition("[")[0]
    fitted = next((q for q in (*model.parameters, *model.derived) if q.name == name), None)
    if not fitted or not isinstance(whole := prediction.values.get(name), Node):
        return prediction.values.get(name) if fitted else None
    try:
        place = places_of(model.value_names, [asked])[0] - places_of(model.value_names, [name])[0]
    except UnknownName as unknown:
        message = f"The fit has no `{unknown.name}`.{unknown.hint}"
        raise Fault("unknown_name", message, ("names",)) from None
    where = np.unravel_index(place, fitted.shape)
    if whole.ndim != len(where) or (np.array(where) >= whole.shape).any():
        return f"`{asked[:60]}` is outside the shape {whole.shape} that it has at the new values."
    with building():
        return arrays.take(whole, np.asarray(np.ravel_multi_index(where, whole.shape)))


def _read_parameters(
    model: Model, chain: Chain, draws: int, generator: Generator
) -> dict[Node, AnyArray]:
    """Pick points of the chain at random, repeating none until all are used."""
    if not (length := len(chain)):
        raise Fault("no_draws", "The job has stored no draws yet. Wait until it has.", ())
    columns = slice(0, model.parameter_values)
    ensembles, _, walkers = chain.read(range(1), slice(0, 1))[0].shape
    stored = length * ensembles * walkers
    picks = np.resize(generator.choice(stored, min(draws, stored), replace=False), draws)
    rows, ensemble, walker = np.unravel_index(picks, (length, ensembles, walkers))
    points: Array = np.empty((draws, model.parameter_values))
    order = np.argsort(rows)
    for some in np.split(order, np.flatnonzero(np.diff(rows[order])) + 1):
        row = int(rows[some[0]])
        points[some] = chain.read(range(row, row + 1), columns)[0][ensemble[some], :, walker[some]]
    return {p.value: points.T[p.columns].reshape(*p.shape, draws) for p in model.parameters}


def _plain(numbers: AnyArray) -> Any:
    """Nested lists, with None for NaN and infinity, which JSON lacks."""
    return np.ma.masked_array(numbers, ~np.isfinite(numbers)).tolist()
