"""The errors that sanlite raises, and the one way it imports an optional package."""

import importlib
from types import ModuleType

from sanlite import install


class SanliteError(Exception):
    """Base of every error that sanlite raises on purpose."""


class InputError(SanliteError, ValueError):
    """An image, box, file or setting that cannot be used."""


class BundleError(SanliteError):
    """A model folder that is missing, damaged or too new."""


class BackendError(SanliteError):
    """A runtime or device that is missing, or that failed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install its `extra`, or it alone if that will do."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:  # OSError: the package is there but its libraries are not
        cure = install.cure(module if module in install.EXTRAS else extra)
        raise BackendError(f"cannot import {module} ({error}); {cure}") from error
