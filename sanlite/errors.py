"""The errors that sanlite raises, how they name a URL, and the one way it imports an optional package."""

import importlib
import re
from types import ModuleType

from sanlite import install

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+:/+", re.IGNORECASE)  # pathlib leaves one slash of two
# A URL typed without its scheme: user:password@host, a query, or a host before a path that sets something.
_BARE_URL = re.compile(r"[^/\\]*:(?![/\\]).*@|.*\?.*=|[\w-]+([.:][\w-]+)+/.*=")


class SanliteError(Exception):
    """Base of every error that sanlite raises on purpose."""


class InputError(SanliteError, ValueError):
    """An image, box, file or setting that cannot be used."""


class BundleError(SanliteError):
    """A model folder that is missing, damaged or too new."""


class BackendError(SanliteError):
    """A runtime or device that is missing, or that failed."""


def redact(name: object) -> str:
    """A path as it is, but of a URL only its scheme, host and port: any other part may hold a secret."""
    text = str(name)
    scheme = _SCHEME.search(text)
    if not (scheme or _BARE_URL.match(text)):
        return text
    start, rest = (scheme[0].rstrip("/") + "//", text[scheme.end() :]) if scheme else ("", text)
    authority = re.split(r"[/?#]", rest)[0]
    if ":" in authority and "@" in rest[len(authority) :]:  # the password itself may hold a slash
        return f"{start}..."
    host = re.match(r"(\[[\w:.%]+\]|[\w.-]*)(:\d+$)?", authority.rpartition("@")[2])
    assert host
    return start + (host[0] or "...")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install its `extra`, or it alone if that will do."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:  # OSError: the package is there but its libraries are not
        cure = install.cure(module if install.requirements(module) else extra)
        raise BackendError(f"cannot import {module} ({error}); {cure}") from error
