"""Every ONNX file and the native backend against PyTorch, on 300-W. The status is 1 if a limit is missed."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.common import parser, save, table
from sanlite import Detector
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.evaluation.metrics import MATCH_IOU, nme
from sanlite.export.bundles import add_graphs
from sanlite.export.graphs import variant
from sanlite.export.graphs.decode import add_decode
from sanlite.export.graphs.derive import derive
from sanlite.export.graphs.edit import Graph, attributes_of, dtype_of
from sanlite.export.graphs.parts import STYLED
from sanlite.formats import read_annotations
from sanlite.geometry import apply, box_affines, crop, iou, tight_boxes
from sanlite.image import read_image
from sanlite.model.bundle import LAYERS, Bundle, open_bundle, shipped
from sanlite.nets.decode import decode
from sanlite.nets.load import build_net, load_net, save_net
from sanlite.train.data import is_validation

TEST_SETS = ("300w/helen/testset", "300w/lfpw/testset", "300w/ibug")
TRAINING_SETS = ("300w/afw", "300w/helen/trainset", "300w/lfpw/trainset")
SAME_POINTS = 99.5  # percent, in fp32
NEAR_TIE = 1e-4  # of the heatmaps' largest value: what fp32 rounding adds up to over a network
NME_COST = 0.05
NATIVE_NME_COST = 0.03
# TensorRT's graphs are run by ONNX Runtime here, which shows their rounding and nothing about TensorRT.
VARIANTS = {
    "fp32": ("fp32", "onnxruntime"),
    "fp16": ("fp16", "onnxruntime"),
    "fp16, every tensor rounded": ("emulated", "onnxruntime"),
    "int8": ("int8", "onnxruntime"),
    "int8, TensorRT's graph": ("int8", "tensorrt"),
}
PAPER = {
    "name": "paper size, untrained",
    "kind": "san",
    "architecture": {"size": "paper", "landmarks": 68, "streams": ["original", "aggregate"]},
    "landmarks": {"scheme": "ibug68", "count": 68},
    "input_size": 128,
    "crop": {"rule": "stretch", "margin": 0.2},
    "decode": {"factor": 8, "score": "clip"},
}


class Crops(NamedTuple):
    pixels: np.ndarray
    affines: np.ndarray
    truth: np.ndarray

    def nme(self, points: np.ndarray) -> float:
        return float(nme(apply(self.affines, points[:, : self.truth.shape[1]]), self.truth).mean())


def split_faces(data: Path) -> tuple[list[Any], list[Any]]:
    """300-W's training sets, as the faces that are trained on and those kept for validation."""
    faces = [face for name in TRAINING_SETS for face in read_annotations(data / name)]
    return [f for f in faces if not is_validation(f.image)], [f for f in faces if is_validation(f.image)]


def given_crops(faces: Sequence[Any], meta: dict[str, Any]) -> Crops:
    """The labelled faces, each cropped round its true points."""
    truth, size = np.stack([face.points for face in faces]), meta["input_size"]
    affines = box_affines(tight_boxes(truth), meta["crop"], size)
    pixels = [crop(read_image(face.image), one, size, size) for face, one in zip(faces, affines, strict=True)]
    return Crops(np.stack(pixels), affines, truth)


def graph_for(
    bundle: Bundle, precision: str, target: str, output: str = "points", part: str = "fused"
) -> bytes:
    if precision == "emulated":
        graph = rounded_to_half(derive(bundle, "fp32", "heatmaps", target, part))
        if not bundle.is_finder and (output, part) == ("points", "fused"):
            add_decode(graph, bundle.landmarks, static=True)
        return graph.serialise()
    if part == "fused":
        return variant(bundle, precision, output, target)
    return derive(bundle, precision, output, target, part).serialise()


def rounded_to_half(source: Graph) -> Graph:
    """A CPU runs the fp16 file with fp32 activations. This graph cuts each to 11 bits, as a GPU stores it."""
    graph, tensors = source.blank(), source.tensors()
    for name, value in source.constants.items():
        if value.dtype == np.float32:
            graph.constants[name] = value.astype(np.float16).astype(np.float32)
    for node in source.nodes:
        if dtype_of(tensors[node.output[0]]) != np.float32:
            graph.nodes.append(node)
            continue
        exact = graph.add(node.op_type, node.input, attributes_of(node))
        split = graph.add("Mul", [exact, graph.floats(2**13 + 1)])  # Veltkamp's: a runtime drops two Casts
        graph.add("Sub", [split, graph.add("Sub", [split, exact])], output=node.output[0])
    return graph


def run(graph: bytes, name: str, inputs: np.ndarray, output: str) -> np.ndarray:
    session = Session(graph, None)
    return np.concatenate(
        [session.run([output], {name: inputs[i : i + 8]})[0] for i in range(0, len(inputs), 8)]
    )


def shortfall(heatmaps: np.ndarray, points: np.ndarray, meta: dict[str, Any]) -> np.ndarray:
    """How far the large map's value at each point lies below its maximum."""
    factor = meta["decode"]["factor"]
    pixels = np.rint((points + 0.5) * heatmaps.shape[3] * factor / meta["input_size"] - 0.5).astype(int)
    gaps = []
    for maps, (columns, rows) in zip(heatmaps, pixels.transpose(0, 2, 1), strict=True):
        large = F.interpolate(torch.from_numpy(maps[None]), scale_factor=factor, mode="bicubic")[0].numpy()
        gaps.append(large.max(axis=(1, 2)) - large[np.arange(len(large)), rows, columns])
    return np.array(gaps)


def landmarks(bundle: Bundle, crops: Crops, trained: bool = True) -> list[dict[str, Any]]:
    meta, net = bundle.meta, load_net(bundle)
    heatmaps = torch.cat([net(part)[0] for part in torch.from_numpy(crops.pixels).split(8)])
    reference = decode(heatmaps, meta["input_size"], meta["decode"])[0].numpy()
    rows = []
    for label, (precision, target) in VARIANTS.items():
        points = run(graph_for(bundle, precision, target), "crops", crops.pixels, "points")
        same = (points == reference).all(axis=2)
        row = {"model": meta["name"], "graph": label, "faces": len(points), "same point %": 100 * same.mean()}
        if trained:
            row |= {"NME": crops.nme(points), "NME over PyTorch": crops.nme(points) - crops.nme(reference)}
        else:  # untrained maps have no peak, so a point says little
            maps = run(graph_for(bundle, precision, target, "heatmaps"), "crops", crops.pixels, "heatmaps")
            row["heatmap error / spread"] = (maps - heatmaps.numpy()).std() / heatmaps.numpy().std()
        if precision == "fp32":
            other = ~same.all(axis=1)
            row["widest near-tie"] = shortfall(heatmaps.numpy()[other], points[other], meta).max(initial=0)
            tie = row["widest near-tie"] <= NEAR_TIE * float(heatmaps.abs().max())
            row["met"] = bool(tie and row["same point %"] >= SAME_POINTS)
        elif trained:
            row["met"] = row["NME over PyTorch"] <= NME_COST
        if label == "int8" and trained:
            row |= quick_search(bundle, crops.pixels[::5], points[::5])
        rows.append(row)
    return rows


def quick_search(bundle: Bundle, pixels: np.ndarray, points: np.ndarray) -> dict[str, float]:
    """The int8 graph's points against the exact peaks of its own heatmaps."""
    heatmaps = run(variant(bundle, "int8", "heatmaps"), "crops", pixels, "heatmaps")
    steps = shortfall(heatmaps, points, bundle.meta) / np.diff(np.unique(heatmaps)).min()
    return {"own peak %": 100 * (steps < 1e-3).mean(), "within an int8 step %": 100 * (steps <= 1).mean()}


def native(bundle: Bundle, faces: Sequence[Any], scenes: Sequence[Path]) -> dict[str, Any]:
    """Whole calls on the native backend beside those in fp32, whose graph gives PyTorch's points."""
    detectors = Detector(bundle.folder, "native"), Detector(bundle.folder, "onnxruntime", "cpu", "fp32")
    given, found = np.full((2, 2, len(faces)), np.nan)
    for index, face in enumerate(faces):
        image, box = read_image(face.image), tight_boxes(face.points[None])
        for side, detector in enumerate(detectors):
            given[side, index] = nme(detector.predict(image, box).points, face.points[None])[0]
            points = detector.predict(image).points
            if (overlaps := iou(tight_boxes(points), box)[:, 0]).max(initial=0) >= MATCH_IOU:
                found[side, index] = nme(points[overlaps.argmax()][None], face.points[None])[0]
    in_both = in_one = 0
    for image in map(read_image, scenes):
        same = iou(*(detector.predict(image).boxes for detector in detectors)) >= MATCH_IOU
        in_both += same.any(1).sum()
        in_one += (~same.any(0)).sum() + (~same.any(1)).sum()
    costs = {"given boxes": given[0] - given[1], "end to end": found[0] - found[1]}
    row = {f"NME over fp32, {case}": np.nanmean(cost) for case, cost in costs.items()}
    differ = (np.isnan(found[0]) != np.isnan(found[1])).sum()
    met = bool(max(row.values()) <= NATIVE_NME_COST and not differ)
    row |= {
        "300-W faces found by only one": differ,
        "scene faces found by both": in_both,
        "by only one": in_one,
    }
    return {"model": bundle.meta["name"], **row, "met": met}


def generators(bundle: Bundle, pixels: np.ndarray) -> list[dict[str, Any]]:
    net: Any = load_net(bundle)
    images = net.normalise(torch.from_numpy(pixels))
    rows = []
    for part, module in (("generator_a", net.generators.a), ("generator_b", net.generators.b)):
        reference = torch.cat([module(some) for some in images.split(8)]).numpy()
        for label, (precision, target) in VARIANTS.items():
            styled = run(graph_for(bundle, precision, target, part=part), "crops", pixels, STYLED[part])
            levels = 128 * np.abs(styled - reference)
            row = {"model": bundle.meta["name"], "part": part, "graph": label, "faces": len(pixels)}
            rows.append(row | {"mean, gray levels": levels.mean(), "most": levels.max()})
    return rows


def scene_photos(data: Path, validation: bool) -> list[Path]:
    scenes = data / "scenes" / ("train" if validation else "test")
    photos = sorted(path for path in scenes.rglob("*") if path.is_file())
    return [path for path in photos if is_validation(path)] if validation else photos


def finder(photos: Sequence[Path]) -> list[dict[str, Any]]:
    """Differences in the cells that PyTorch takes for a face."""
    bundle = open_bundle("finder")
    frames = np.stack([cv2.resize(read_image(path), (320, 256)) for path in photos])
    reference = torch.cat([*map(load_net(bundle), torch.from_numpy(frames).split(8))]).numpy()
    rows = []
    for label, (precision, target) in VARIANTS.items():
        maps = run(graph_for(bundle, precision, target), "frames", frames, "maps")
        logit, *box = np.abs(maps - reference).transpose(1, 0, 2, 3)[:, reference[:, 0] > 0].mean(axis=1)
        row = {"model": "finder", "graph": label, "photos": len(frames), "logit": logit}
        rows.append(row | {"centre, pixels": 8 * np.mean(box[:2]), "size %": 100 * np.mean(box[2:])})
    return rows


def paper_bundle(folder: Path, calibration: np.ndarray) -> Bundle:
    """Seeded weights, scaled so that every layer passes its signal on: no trained ones are shipped."""
    torch.manual_seed(0)
    net: Any = build_net("san", PAPER["architecture"])  # type: ignore[arg-type]
    for layer in (*net.features.modules(), *net.stages.modules()):
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    save_net(net, PAPER, folder)
    add_graphs(folder, calibration)
    return open_bundle(folder)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--models", nargs="*", help="default: every shipped SAN")
    arguments.add_argument("--every", type=int, default=1, help="take every Nth face")
    arguments.add_argument("--paper-faces", type=int, default=2, help="0 leaves the paper's size out")
    arguments.add_argument("--validation", action="store_true", help="use validation faces, to choose by")
    args = arguments.parse_args()
    if args.validation:
        faces = split_faces(args.data)[1][:: args.every]
    else:
        faces = [face for name in TEST_SETS for face in read_annotations(args.data / name)][:: args.every]
    result: dict[str, list[dict[str, Any]]] = {"landmarks": [], "native": [], "generators": []}
    scenes = scene_photos(args.data, args.validation)
    result["finder"] = finder(scenes[::4])
    for bundle in map(open_bundle, shipped() if args.models is None else args.models):
        if not bundle.is_finder and bundle.landmarks.decode:
            crops = given_crops(faces, bundle.meta)
            result["landmarks"] += landmarks(bundle, crops)
            if bundle.has(LAYERS):
                result["native"].append(native(bundle, faces, scenes[:: args.every]))
            result["generators"] += (
                generators(bundle, crops.pixels[::10]) if bundle.landmarks.has_generators else []
            )
    if args.paper_faces:
        crops = given_crops(faces[: args.paper_faces], PAPER)
        calibration = given_crops(read_annotations(args.data / "300w/afw")[:4], PAPER).pixels
        with tempfile.TemporaryDirectory() as folder:
            bundle = paper_bundle(Path(folder), calibration)
            result["landmarks"] += landmarks(bundle, crops, trained=False)
            result["generators"] += generators(bundle, crops.pixels[:1])
    result = json.loads(json.dumps(result, default=float))
    print("\n\n".join(table(rows) for rows in result.values() if rows))
    save("parity-validation" if args.validation else "parity", result)
    if not all(row.get("met", True) for row in result["landmarks"] + result["native"]):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
