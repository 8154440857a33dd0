"""ONNX graphs for each precision and runtime, made from a bundle's float graph without PyTorch."""

from sanlite.errors import BundleError, require
from sanlite.model.bundle import FLOAT_GRAPH, INT8_GRAPH, RANGES, Bundle

PRECISIONS = ("fp32", "fp16", "int8")
OUTPUTS = ("points", "heatmaps")
TARGETS = ("onnxruntime", "tensorrt", "portable")


def variant(bundle: Bundle, precision: str, output: str = "points", target: str = "onnxruntime") -> bytes:
    """The bundle's network as an ONNX file. A finder has only its maps, whatever `output` says.

    The CPU's fp32 and int8 graphs are the bundle's own files. The others need the onnx package.
    """
    check_graphs(bundle, precision)
    if target == "onnxruntime" and precision != "fp16" and (output == "points" or bundle.is_finder):
        return bundle.read(INT8_GRAPH if precision == "int8" else FLOAT_GRAPH)
    require("onnx", "onnx")
    from sanlite.export.graphs.derive import derive

    return derive(bundle, precision, output, target).serialise()


def check_graphs(bundle: Bundle, precision: str = "fp32") -> None:
    cure = "make a copy that has with: sanlite export FOLDER --out DIR"
    if bundle.is_finder and not bundle.has(RANGES if precision == "int8" else FLOAT_GRAPH):
        raise BundleError(
            f"{bundle.folder}: this finder has no {precision} graph; train it with export = true"
        )
    if not bundle.has(FLOAT_GRAPH):
        raise BundleError(f"{bundle.folder}: this bundle has no {FLOAT_GRAPH}; {cure}")
    if precision == "int8" and not bundle.has(RANGES):
        raise BundleError(f"{bundle.folder}: this bundle has no int8 ranges; {cure} --calibration PHOTOS")
