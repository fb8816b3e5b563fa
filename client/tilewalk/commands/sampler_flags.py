"""The spec's `sampler` fields as flags. The server checks their values."""

import json
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from tilewalk.errors import refusal
from tilewalk.files import read_text

Command = TypeVar("Command", bound=Callable[..., Any])

_FIELDS = {
    "steps": ("N", "Steps of each walker after warm-up. With none, run until converged."),
    "target-ess": ("N", "The effective sample size that every parameter needs."),
    "max-seconds": ("S", "Device time after which the job ends with what it has."),
    "warmup": ("N", "Steps spent on settling and tuning, and not stored."),
    "thin": ("N", "Store every n-th step."),
    "keep": ("NAMES", "Store only these values' draws in full, such as mu,sigma."),
    "walkers": ("N", "Walkers in each ensemble."),
    "ensembles": ("N", "Independent ensembles."),
    "moves": ("MOVES", "auto, stretch, de, fitted, hmc, or weights as a JSON object."),
    "target-accept": ("P", "The acceptance that hmc tunes for. Nearer 1, its steps are smaller."),
    "stretch-scale": ("A", "The stretch move's a."),
    "seed": ("N", "The same input and seed give the same chain."),
    "init": ("JSON", """A start, such as '{"m": 2}', or a .json file of one."""),
    "init-scale": ("JSON", "The walkers' spread round the start: a number, or one by name."),
    "init-walkers": ("JSON", "A start for each walker, or a .json file of them."),
    "temperatures": ("N", "Rungs of parallel tempering, or auto."),
}


def sampler_flags(command: Command) -> Command:
    options = [
        *(click.option(f"--{f}", metavar=kind, help=text) for f, (kind, text) in _FIELDS.items()),
        click.option("--search/--no-search", default=None, help="Search for modes first."),
        click.option("--prior-only", is_flag=True, default=None, help="Sample the prior."),
        click.option("--fold/--no-fold", default=None, help="Reduce sums over the data once."),
        click.option("--evidence/--no-evidence", default=None, help="Give the log evidence."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def sampler_fields(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: _value(name, given) for name, given in flags.items() if given is not None}


def _value(name: str, given: str | bool) -> Any:
    if isinstance(given, bool):
        return "always" if given and name == "evidence" else given
    is_file = given.lower().endswith(".json")
    if name == "keep" and not is_file and not given.lstrip().startswith("["):
        return [part.strip() for part in re.split(r",(?![^\[]*\])", given) if part.strip()]
    text = read_text(Path(given)) if is_file else given
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        if is_file or "{" in given or "=" in given:
            flag, example = name.replace("_", "-"), """'{"name": 1.5}'"""
            raise refusal(f"--{flag} is not JSON ({error}). Write {example}.") from None
        return given  # a word such as `auto`, or a number such as `.5`


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"duplicate key {repeated[0]!r}")
    return dict(pairs)
