"""What `sanlite build` writes: the model's bundle, unchanged, with its engine and the finder's beside it."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from sanlite.backends.cuda.device import Device
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.tensorrt import cache
from sanlite.backends.tensorrt.engines import Engines, describe_gpu
from sanlite.backends.tensorrt.library import Library, log, open_library
from sanlite.backends.tensorrt.specs import HEATMAPS, EngineSpec
from sanlite.errors import BackendError, InputError
from sanlite.files import atomic_folder
from sanlite.model.bundle import META, OWN_FINDER, Bundle, copy_bundle, open_bundle
from sanlite.model.kinds import load


def build_folder(
    bundle: Bundle,
    finder: Bundle,
    out: Path,
    precision: str,
    decode: str,
    device: int | None,
    extra: Sequence[EngineSpec] = (),
) -> list[Path]:
    """Write `out` whole or not at all, and list its engines. An earlier build there is replaced."""
    specs = load(bundle.landmarks.kind.engines)(bundle, precision, decode)
    specs += [EngineSpec(finder, precision), *extra]
    roles = [*(spec.role for spec in specs), HEATMAPS, "pipeline", "follow"]
    _check_replaceable(out, bundle, roles)
    library = open_library()
    with ExitStack() as stack:
        target, folder = _open_target(stack, library, device), stack.enter_context(atomic_folder(out))
        gpu = None if target is None else describe_gpu(target)
        copy_bundle(bundle, folder)
        copy_bundle(finder, folder / OWN_FINDER)  # its engine serves no other, and ours may be upgraded
        for spec in specs:
            log.warning("Building %s.engine with %s for %s.", spec.role, library.name, gpu or "RTX cards")
            record = {**spec.key(library, gpu), **spec.describe()}
            if target is None:
                plan = spec.build(library, None)
            else:
                plan, loaded = Engines(library, target, folder, folder).build(spec)
                with closing(loaded):
                    record |= spec.check(loaded)
            cache.write_engine(folder / f"{spec.role}.engine", plan, record)
        if target is not None:
            cache.write_record(folder / cache.CHECK, _self_check(folder, finder, target.index, precision))
        _check_replaceable(out, bundle, roles)  # again, since minutes have passed
    return [out / f"{spec.role}.engine" for spec in specs]


def _self_check(folder: Path, finder: Bundle, index: int, precision: str) -> dict[str, Any]:
    """Open the new folder as a Detector will, which refuses engines that are off."""
    built = open_bundle(folder)
    with tempfile.TemporaryDirectory() as scratch:
        open_gpu = load(built.landmarks.kind.open_gpu)
        backend = open_gpu(built, finder, "tensorrt", index, precision, Path(scratch))
        backend.close()
    return backend.self_check


def _open_target(stack: ExitStack, library: Library, index: int | None) -> Device | None:
    """Make the GPU current. Only TensorRT-RTX can do without, and only if none was asked for."""
    try:
        device = stack.enter_context(open_device(index or 0))
    except BackendError as error:
        if index is not None or not library.rtx:
            raise
        log.warning("No GPU to build for, so the engines will be portable. (%s)", error)
        return None
    stack.enter_context(device.current())
    return device


def _check_replaceable(out: Path, bundle: Bundle, roles: list[str]) -> None:
    """Refuse to replace anything that building again cannot bring back."""
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"{out} is a file; --out takes a folder")
    held = {path.name for path in out.iterdir()}
    written = {f"{role}.{suffix}" for role in roles for suffix in ("engine", "json")}
    cards = (path.name for path in bundle.folder.glob("*.md"))
    written |= {cache.CHECK, META, OWN_FINDER, *bundle.files, *cards}
    same_model = cache.read_record(out / f"{roles[0]}.engine").get("model") == bundle.digest
    if held and not (same_model and held <= written):
        raise InputError(f"{out} holds something other than a build of this model; name a new folder")
