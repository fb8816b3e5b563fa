"""From a model's text and data to a `Model`."""

from tilewalk_engine.backends.cpu.solves import use_compiled_solves
from tilewalk_engine.common.faults import Fault, Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.tw.statements import parse
from tilewalk_engine.model.building.build import build_model
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.tree import Span


def compile_model(
    text: str,
    data: Data,
    limits: Limits,
    *,
    drop_missing: bool = False,
    prior_only: bool = False,
    outside: bool = False,
) -> Model:
    """Return the model, or raise a `Refusal` with each fault's line and column."""
    use_compiled_solves()
    try:
        fix = "Move numbers to the data."
        limits.check("max_model_characters", len(text), "Characters in the model", fix)
        program = parse(text, limits)._replace(is_outside=outside)
    except Fault as fault:
        raise Refusal(Span(1, 1).locate(fault)) from None
    return build_model(program, data, limits, drop_missing=drop_missing, prior_only=prior_only)
