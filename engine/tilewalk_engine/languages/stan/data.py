"""A job's data as a Stan program declares it."""

import keyword
import math

import numpy as np

from tilewalk_engine.common.array_types import Array, Shape
from tilewalk_engine.common.faults import Fault, suggestion
from tilewalk_engine.languages.stan.syntax import Symbol
from tilewalk_engine.model.data import Data, Variable, spells_number

_INTEGERS = 2**31


def stored_name(name: str) -> str:
    """Data is read under names that `.tw` can use."""
    return name + "_" * keyword.iskeyword(name)


def declared_value(symbol: Symbol, shape: Shape, data: Data) -> Array:
    name, variable = f"`{symbol.name}`", data.get(stored_name(symbol.name))
    if not math.prod(shape) and (variable is None or not variable.values.size):
        return np.zeros(shape)  # JSON cannot write every empty shape, and Stan does not ask for it
    if variable is None:
        fix = suggestion(symbol.name, data)
        raise Fault("missing_variable", f"{name} is declared as data, but is not given.{fix}")
    numbers = _numbers(name, variable)
    if numbers.shape != shape:
        declared, given = (
            " by ".join(map(str, each)) or "one number" for each in (shape, numbers.shape)
        )
        raise Fault(
            "shapes", f"{name} is declared with the size {declared}, but the data has {given}."
        )
    odd = (numbers != np.floor(numbers)) | (numbers >= _INTEGERS) | (numbers < -_INTEGERS)
    if symbol.type.base == "int" and odd.any():
        place = np.unravel_index(np.argmax(odd), shape)
        element = f"element [{','.join(str(i + 1) for i in place)}]" if shape else "it"
        message = f"{name} is declared as `int`, but {element} is {numbers[place]:.12g}."
        raise Fault("not_whole", f"{message} Correct it, or declare it as `real`.")
    return numbers


def _numbers(name: str, variable: Variable) -> Array:
    """Stan's JSON writes infinities as text."""
    if variable.labels is None:
        return variable.values
    if text := [label for label in variable.labels if not spells_number(label)]:
        message = f"{name} holds the text {text[0][:40]!r}, and Stan's data is numbers."
        raise Fault("text", f"{message} Number the labels from 1.")
    table = np.array([*map(float, variable.labels), math.nan])
    return np.asarray(table[np.nan_to_num(variable.values, nan=-1).astype(int)])
