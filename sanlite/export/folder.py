"""What `sanlite export` writes: ONNX files, and a record of how to use them without sanlite."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sanlite.errors import InputError, require
from sanlite.export import graphs
from sanlite.export.bundles import add_graphs
from sanlite.export.samples import face_crops
from sanlite.files import claim_folder, scratch_folder
from sanlite.model.bundle import META, WEIGHTS, Bundle, open_bundle, open_finder, shipped, write_meta
from sanlite.model.kinds import KINDS, load
from sanlite.pipeline.checks import check_model
from sanlite.pipeline.shape import SHAPE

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
    frame: tuple[int, int] | None = None,
    max_faces: int | None = None,
) -> list[Path]:
    """Write the model's and the finder's graphs into `out`, in every precision that it has unless told.

    A checkpoint, a bundle of weights alone, or one that is calibrated anew also leaves a full bundle there.
    Nothing reaches `out` until every file is made, and its other files stay.
    """
    require("onnx", "export")
    from sanlite.pipeline.onnx.pipeline import pipeline_graph

    if target == "tensorrt" and max_faces and not frame:
        raise InputError("for TensorRT, --max-faces needs --frame too, such as --frame 1280x720")
    finder_bundle = open_finder(finder, model)
    with _staged(out) as stage:
        bundle = _complete(model, stage, out, calibration)
        known = [name for name in graphs.PRECISIONS if name != "int8" or bundle.has(graphs.RANGES)]
        if not set(precisions) <= set(known):
            raise InputError(
                f"{model} has no int8 ranges; add --calibration with a folder of photos of faces"
            )
        files = {}
        for precision in dict.fromkeys(precisions or known):
            parts = {}
            if frame or max_faces or (bundle.landmarks.decode and target != "tensorrt"):
                # Only int8 needs a portable form, and the bundle's own fp32 graphs are half the size.
                form = "onnxruntime" if (precision, target) == ("fp32", "portable") else target
                parts["pipeline"] = pipeline_graph(bundle, finder_bundle, precision, form, frame, max_faces)
            # OpenCV does not read those, so the networks' own files are always portable in fp32.
            form = "portable" if (precision, target) == ("fp32", "onnxruntime") else target
            parts["finder"] = graphs.variant(finder_bundle, precision, target=form)
            parts.update(load(KINDS[bundle.kind].onnx_files)(bundle, precision, output, form))
            for part, content in parts.items():
                name = f"{part}.{precision}.onnx"
                (stage / name).write_bytes(content)
                files[name] = _signature(content)
        if bundle.has(SHAPE):
            (stage / EXPORTED_SHAPE).write_bytes(bundle.read(SHAPE))
        record = {
            "target": target,
            "shape": EXPORTED_SHAPE if bundle.has(SHAPE) else None,
            "model": {key: bundle.meta[key] for key in _MODEL_FIELDS if key in bundle.meta},
            "finder": {key: finder_bundle.meta[key] for key in _FINDER_FIELDS if key in finder_bundle.meta},
            "files": files,
        }
        (stage / RECORD).write_text(json.dumps(record, indent=1) + "\n")
        # The records last, so that neither lists a file which is not there yet.
        made = sorted(stage.iterdir(), key=lambda path: (path.name in (META, RECORD), path.name))
        for path in made:
            os.replace(path, out / path.name)
    return [out / path.name for path in made]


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


def _complete(model: str, stage: Path, out: Path, calibration: Path | None) -> Bundle:
    """The model as a bundle with graphs: itself, or a copy in `stage`."""
    if model not in shipped() and Path(model).is_file():
        require("torch", "export")
        from sanlite.export.original import import_original

        import_original(Path(model), stage)
    else:
        bundle = check_model(open_bundle(model))
        if not load(KINDS[bundle.kind].needs_graphs)(bundle, calibration is not None):
            return bundle
        for name in (WEIGHTS, *filter(bundle.has, [SHAPE])):
            (stage / name).write_bytes(bundle.read(name))
        write_meta(stage, bundle.meta)
    if (out / META).exists():
        raise InputError(f"{out} already holds a model, which this would overwrite; choose another folder")
    add_graphs(stage, None if calibration is None else face_crops(calibration, open_bundle(stage).meta))
    return open_bundle(stage)


def needs_graphs(bundle: Bundle, calibrating: bool) -> bool:
    return calibrating or not bundle.has(graphs.FLOAT_GRAPH)


def onnx_files(bundle: Bundle, precision: str, output: str, target: str) -> Iterator[tuple[str, bytes]]:
    """SAN as one file, and as its parts where it has generators."""
    from sanlite.export.graphs.derive import derive
    from sanlite.export.graphs.parts import STYLED, has_generators

    yield "landmarks", graphs.variant(bundle, precision, output, target)
    if has_generators(bundle.meta):
        for part in (*STYLED, "detector"):
            yield part, derive(bundle, precision, output, target, part).serialise()


def _signature(content: bytes) -> dict[str, Any]:
    from sanlite.export.graphs.edit import Graph, dtype_of, shape_of

    graph = Graph.read(content)
    return {
        side: {value.name: {"type": dtype_of(value).name, "shape": shape_of(value)} for value in values}
        for side, values in (("inputs", graph.inputs), ("outputs", graph.outputs))
    }
