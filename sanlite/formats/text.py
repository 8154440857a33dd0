"""Text and numbers, read the same way for every format."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sanlite.errors import InputError, SanliteError

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_text(path: Path, newline: str | None = None) -> str:
    try:
        with path.open(encoding="utf-8-sig", newline=newline) as stream:
            return stream.read()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8 text; save the file as UTF-8") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that hold anything but a # comment, stripped, each with its number."""
    lines = enumerate((line.strip() for line in read_text(path).split("\n")), 1)
    return [(number, line) for number, line in lines if line and line[0] != "#"]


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
