"""emcee's arguments: each is honoured, or is named in a warning or a refusal."""

from collections.abc import Mapping
from typing import Any

from tilewalk.errors import refusal, warn

_MOVES = {"StretchMove": "stretch", "DEMove": "de"}
_MOVE_DEFAULTS = {"nsplits": 2, "live_dangerously": False, "gamma0": None, "sigma": 1e-5}

# The posterior is the same without these.
_UNUSED = {
    "pool": "the compiled model runs on the server's own threads",
    "threads": "the compiled model runs on the server's own threads",
    "runtime_sortingfn": "walkers are computed together",
    "postargs": "emcee 3 does not use it either",
    "live_dangerously": "there must always be twice as many walkers as dimensions",
    "tune": "these moves have nothing to tune",
    "skip_initial_state_check": "walkers that start on a line or plane are always refused",
    "progress_kwargs": "the progress bar is not tqdm's",
    "log_prob0": "the start's log probability is computed again",
    "blobs0": "blobs are computed when they are asked for",
    "rstate0": "call np.random.seed before making the sampler, or set its `random_state`",
}
_REFUSED = {
    "backend": "Leave it out. Save `sampler.get_chain()`, or give a `server`, which keeps the job.",
    "thin": "Use `thin_by`, and divide the number of steps by it.",
}


def review(**arguments: Any) -> None:
    for name, value in arguments.items():
        if name not in _UNUSED | _REFUSED:
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        if value is None or value is False:
            continue
        if name in _REFUSED:
            raise refusal(f"`{name}` cannot be honoured. {_REFUSED[name]}")
        warn(f"`{name}` is not used: {_UNUSED[name]}.")


def move_fields(moves: Any, a: float | None) -> dict[str, Any]:
    """The spec's `moves` and `stretch_scale`, from emcee's moves or from their names."""
    if isinstance(moves, Mapping):
        moves = list(moves.items())
    weights: dict[str, float] = {}
    scales = set() if a is None else {float(a)}
    for entry in moves if isinstance(moves, list | tuple) else [moves or "stretch"]:
        move, weight = entry if isinstance(entry, list | tuple) else (entry, 1.0)
        kind = move if isinstance(move, str) else type(move).__name__
        if (name := _MOVES.get(kind, kind)) not in _MOVES.values():
            raise refusal(
                f"`moves` cannot be honoured: there is no {kind}. Use StretchMove and DEMove, or "
                "their names, as in moves=[('de', 0.8), ('stretch', 0.2)]."
            )
        for setting, usual in _MOVE_DEFAULTS.items():
            if getattr(move, setting, usual) != usual:
                warn(f"The `{setting}` of {kind} is not used: Tilewalk chooses its own.")
        scales |= {float(move.a)} if hasattr(move, "a") else set()
        weights[name] = weights.get(name, 0.0) + float(weight)
    if len(scales) > 1:
        raise refusal("`moves` cannot be honoured: all stretch moves must have the same `a`.")
    return {"moves": weights, "stretch_scale": min(scales, default=None)}


def parameter_keys(names: Any, dimensions: int) -> dict[str, Any] | None:
    """The places in a point of each key of the dictionary that the function takes."""
    if names is None:
        return None
    keys = dict(names) if isinstance(names, Mapping) else {n: i for i, n in enumerate(names)}
    places = [p for part in keys.values() for p in (part if isinstance(part, list) else [part])]
    if set(places) != set(range(dimensions)) or len(keys) != len(names):
        raise refusal(f"`parameter_names` must name each of the {dimensions} parameters once.")
    return keys
