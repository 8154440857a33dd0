"""Text and numbers, read the same way for every format."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from sanlite.errors import InputError, SanliteError

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline=newline) as stream:
            yield stream
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save the file as UTF-8") from None


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """The lines that hold anything but a # comment, stripped, each after its place in the file."""
    with open_text(path) as stream:
        for number, line in enumerate(map(str.strip, stream), 1):
            if line and line[0] != "#":
                yield f"{path}, line {number}", line


def numbers(fields: Sequence[str], where: str) -> list[float]:
    """Finite numbers, or an error that starts with `where` and shows the field at fault."""
    values = []
    for field in fields:
        try:
            value = float(field)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{where}: expected a number such as 12.5, got {field[:40]!r}")
        values.append(value)
    return values


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON ({error})") from None


@contextmanager
def fields_of(where: str, expected: str) -> Iterator[None]:
    """Report a parsed file's missing or misshapen fields as bad input, saying what was `expected`."""
    try:
        yield
    except SanliteError:
        raise
    except KeyError as error:
        raise InputError(f"{where}: expected {expected} ({error} is missing)") from None
    except (AttributeError, IndexError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{where}: expected {expected} ({error})") from None
