"""A recipe's tables as dataclasses, checked against their annotations, so that no mistake passes silently.

msgspec would let a misspelt key or a NaN through, and its errors name neither the value nor the choices.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from sanlite.errors import InputError

Record = TypeVar("Record")

# A plain int or float is 0 or more. These say what they are, and test it.
Count = Annotated[int, "a whole number of at least 1", lambda value: value >= 1]
Positive = Annotated[float, "a number above 0", lambda value: value > 0]
Share = Annotated[float, "a number from 0 to 1", lambda value: value <= 1]

_NAMES = {int: "a whole number, 0 or more", float: "a number, 0 or more", str: "text", bool: "true or false"}


def record(kind: type[Record], table: Any, where: str) -> Record:
    """The dataclass that `table` describes. Errors start with `where`."""
    if not isinstance(table, Mapping):
        raise InputError(f"{where} must be a table, got {table!r}")
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    known = {item.name: item.type for item in fields}
    for key, value in table.items():
        if key not in known:
            raise InputError(f"{where}: unknown setting {key!r}; the settings are {', '.join(known)}")
        _check(value, known[key], f"{where}: {key}")
    for item in fields:
        if item.default is item.default_factory is dataclasses.MISSING and item.name not in table:
            raise InputError(f"{where}: {item.name} is missing")
    return kind(**table)


def _check(value: Any, wanted: Any, name: str) -> None:
    origin, arguments = get_origin(wanted), get_args(wanted)
    if origin is list:
        fits, expected = isinstance(value, list), "a list"
        for index, item in enumerate(value if fits else ()):
            _check(item, arguments[0], f"{name}.{index}")
    elif origin is dict:
        fits, expected = isinstance(value, dict), "a table"
        for key, item in value.items() if fits else ():
            _check(item, arguments[1], f"{name}.{key}")
    elif origin is Literal:
        fits, expected = value in arguments, f"one of {', '.join(map(str, arguments))}"
    elif origin is Annotated:
        plain, expected, test = arguments
        if plain in (int, float) and not isinstance(value, (int, plain)):
            number = "a whole number" if plain is int else "a number"
            raise InputError(f"{name} must be {expected}, got {value!r}, which is not {number}")
        if plain not in _NAMES:
            _check(value, plain, name)
        fits = _is(value, plain) and test(value)
    else:
        fits, expected = _is(value, wanted), _NAMES.get(wanted, "")
    if not fits:
        raise InputError(f"{name} must be {expected}, got {value!r}")


def _is(value: Any, wanted: Any) -> bool:
    if wanted in (int, float):
        return isinstance(value, (int, wanted)) and not isinstance(value, bool) and 0 <= value < math.inf
    return wanted not in _NAMES or isinstance(value, wanted)
