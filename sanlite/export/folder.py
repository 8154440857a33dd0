"""What `sanlite export` writes: ONNX files, and a record of how to use them without sanlite."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sanlite.analysis.readout import read_readout
from sanlite.backends.tensorrt.cache import read_record
from sanlite.errors import InputError, require
from sanlite.export import graphs
from sanlite.export.bundles import add_graphs
from sanlite.files import claim_folder, scratch_folder
from sanlite.model.bundle import (
    META,
    MODELS,
    OWN_FINDER,
    READOUT,
    Bundle,
    copy_bundle,
    open_bundle,
    open_finder,
    shipped,
)
from sanlite.model.kinds import load
from sanlite.pipeline.checks import check_model
from sanlite.pipeline.shape import SHAPE, read_shape

RECORD = "export.json"
EXPORTED_SHAPE = f"landmarks.{SHAPE}"  # under a bundle's own name it could overwrite another model's
_MODEL_FIELDS = ("name", "landmarks", "input_size", "crop", "decode", "rejection", "licence")
_FINDER_FIELDS = ("candidate_threshold", "threshold", "landmark_box", "licence")


def export_folder(
    model: str,
    out: Path,
    precisions: Sequence[str] = (),
    output: str = "points",
    target: str = "onnxruntime",
    calibration: Path | None = None,
    finder: str | None = None,
    **options: Any,
) -> list[Path]:
    """Write the model's and the finder's graphs into `out`, in every precision that it has unless told.

    A checkpoint, a bundle of weights alone, or one that is calibrated anew also leaves a full bundle there.
    Nothing reaches `out` until every file is made, and its other files stay. `options` are `GraphSpec`'s.
    """
    require("onnx", "onnx")
    from sanlite.pipeline.onnx.pipeline import PARTS, GraphSpec

    if target == "tensorrt" and options and "frame" not in options:
        raise InputError("for TensorRT, the pipeline needs --frame too, such as --frame 1280x720")
    with _staged(out) as stage:
        bundle, finder_bundle = _complete(model, finder, stage, out, calibration)
        known = [name for name in graphs.PRECISIONS if name != "int8" or bundle.has(graphs.RANGES)]
        if not set(precisions) <= set(known):
            raise InputError(f"{model} has no int8 ranges; add --calibration with a folder of face photos")
        whole = options or (bundle.landmarks.decode and target != "tensorrt")
        spec, files = GraphSpec(bundle, finder_bundle, **options) if whole else None, {}
        for precision in dict.fromkeys(precisions or known):
            # Only int8 needs a portable form, and the bundle's own fp32 graphs are half the size.
            form = "onnxruntime" if (precision, target) == ("fp32", "portable") else target
            parts = {part: spec.write(part, precision, form) for part in PARTS} if spec else {}
            # OpenCV does not read those, so the networks' own files are always portable in fp32.
            form = "portable" if (precision, target) == ("fp32", "onnxruntime") else target
            parts["finder"] = graphs.variant(finder_bundle, precision, target=form)
            parts.update(load(bundle.landmarks.kind.onnx_files)(bundle, precision, output, form))
            for part, content in parts.items():
                (stage / f"{part}.{precision}.onnx").write_bytes(content)
                files[f"{part}.{precision}.onnx"] = {"target": target, **_signature(content)}
        shape, count = read_shape(bundle), bundle.landmarks.scheme.count
        if shape and not shape.matrix[:count, count:].any():  # the separate networks give no pupils to read
            np.save(stage / EXPORTED_SHAPE, shape.matrix[:count, :count])
        record = {
            "target": target,
            "shape": EXPORTED_SHAPE if (stage / EXPORTED_SHAPE).exists() else None,
            "model": _summary(bundle, _MODEL_FIELDS),
            "finder": _summary(finder_bundle, _FINDER_FIELDS),
            "expressions": read_readout(bundle).names if bundle.has(READOUT) else None,
        }
        record["files"] = _earlier_files(out, stage, record) | files
        (stage / RECORD).write_text(json.dumps(record, indent=1) + "\n")
        # The records last, so that neither lists a file which is not there yet.
        made = sorted(stage.iterdir(), key=lambda path: (path.name in (META, RECORD), path.name))
        for path in made:
            os.replace(path, out / path.name)
    return [out / path.name for path in made]


def _summary(bundle: Bundle, fields: Sequence[str]) -> dict[str, Any]:
    return {key: bundle.meta[key] for key in fields if key in bundle.meta} | {"digest": bundle.digest}


def _earlier_files(out: Path, stage: Path, record: dict[str, Any]) -> dict[str, Any]:
    """The entries of an earlier export in `out`. Refuse to leave another model's files beside the new."""
    earlier = read_record(out / RECORD)
    files = {name: entry for name, entry in earlier.get("files", {}).items() if (out / name).exists()}
    if all(earlier.get(key) == record[key] for key in ("model", "finder")):
        return files
    # A record of 0.2.0 lists only the precisions that were exported last.
    names = [f"{name.partition('.')[0]}.{one}.onnx" for name in files for one in graphs.PRECISIONS]
    for name in (*names, EXPORTED_SHAPE):
        if (out / name).exists() and not (stage / name).exists():
            raise InputError(
                f"{out} holds files of another model or finder, such as {name}; name a new folder"
            )
    return {}


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """Claim `out`, and yield a temporary folder inside it. A failure names `out`."""
    try:
        with claim_folder(out), scratch_folder(out / "stage") as stage:
            yield stage
    except OSError as error:
        if error.errno and Path(error.filename or out).is_relative_to(out):
            error.filename = str(out)
        raise


def _complete(
    model: str, finder: str | None, stage: Path, out: Path, calibration: Path | None
) -> tuple[Bundle, Bundle]:
    """The model as a bundle with graphs, which is itself or a copy in `stage`, and its finder."""
    if model not in shipped() and Path(model).is_file():
        require("torch", "export")
        from sanlite.export.original import import_original

        import_original(Path(model), stage)
        finder_bundle = open_finder(finder, open_bundle(stage))
    else:
        bundle = check_model(open_bundle(model))
        finder_bundle = open_finder(finder, bundle)
        if not load(bundle.landmarks.kind.needs_graphs)(bundle, calibration is not None):
            return bundle, finder_bundle
        copy_bundle(bundle, stage)
        for card in stage.glob("*.md"):  # it could replace the user's own README.md
            card.unlink()
    if (out / META).exists():
        raise InputError(f"{out} already holds a model, which this would overwrite; choose another folder")
    add_graphs(stage, None)
    if calibration is not None:
        from sanlite.export.calibrate import face_crops

        add_graphs(stage, face_crops(calibration, open_bundle(stage), finder_bundle))
    if finder_bundle.folder.parent != MODELS:  # the copy could not find it by name
        copy_bundle(finder_bundle, stage / OWN_FINDER)
    return open_bundle(stage), finder_bundle


def needs_graphs(bundle: Bundle, calibrating: bool) -> bool:
    return calibrating or not bundle.has(graphs.FLOAT_GRAPH)


def onnx_files(bundle: Bundle, precision: str, output: str, target: str) -> Iterator[tuple[str, bytes]]:
    """SAN as one file, and as its parts where it has generators."""
    from sanlite.export.graphs.derive import derive
    from sanlite.export.graphs.parts import STYLED, without_pupils

    model = bundle.landmarks
    yield "landmarks", without_pupils(graphs.variant(bundle, precision, output, target), model)
    for part in (*STYLED, "detector") if model.has_generators else ():
        content = derive(bundle, precision, output, target, part).serialise()
        yield part, content if part in STYLED else without_pupils(content, model)


def _signature(content: bytes) -> dict[str, Any]:
    from sanlite.export.graphs.edit import Graph, dtype_of, shape_of

    graph = Graph.read(content)
    return {
        side: {value.name: {"type": dtype_of(value).name, "shape": shape_of(value)} for value in values}
        for side, values in (("inputs", graph.inputs), ("outputs", graph.outputs))
    }
