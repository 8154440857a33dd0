"""`pipeline` and `follow` as TensorRT engines, for programs that run them without sanlite."""

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from sanlite.assets import PORTRAIT, PORTRAIT_EYES
from sanlite.backends.cuda.compile import default_cache_dir
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.backends.tensorrt import cache, selfcheck
from sanlite.backends.tensorrt.builder import Profile
from sanlite.backends.tensorrt.engines import Engines
from sanlite.backends.tensorrt.library import log, open_library
from sanlite.backends.tensorrt.runner import EngineNetwork
from sanlite.backends.tensorrt.specs import EngineSpec
from sanlite.errors import BackendError
from sanlite.image import read_image
from sanlite.model.bundle import Bundle
from sanlite.pipeline.onnx.pipeline import PARTS, GraphSpec

_HEAD = np.s_[:256, 96:352]  # of the portrait


@dataclass(frozen=True, kw_only=True)
class PipelineEngineSpec(EngineSpec):
    """Its `name` is one of PARTS."""

    graphs: GraphSpec  # with a frame

    def profiles(self) -> list[Profile]:
        return [Profile(batch=(1, 1, 1))]  # no axis is free, so it holds the inputs' own shapes

    def describe(self) -> dict[str, Any]:
        graphs, inputs = self.graphs, self.graphs.inputs(self.name)
        shapes = {"input": "image", "shape": inputs.pop("image"), **inputs, "max_faces": graphs.most}
        outputs = {"outputs": list(graphs.outputs()), "expressions": graphs.expressions}
        return {"finder": graphs.finder.digest, **shapes, **outputs}

    def graph(self) -> bytes:
        return self.graphs.write(self.name, self.precision, "tensorrt")

    def check(self, network: EngineNetwork) -> dict[str, Any]:
        """Hold the first face against this graph's in fp32 on the CPU, in a frame that shows the portrait."""
        (image, eyes), names = self._test_frame(), list(self.graphs.outputs())
        cpu = {part: Session(replace(self, name=part, precision="fp32").graph(), None) for part in PARTS}
        points, count = cpu["pipeline"].run(["points", "count"], {"image": image})
        given = {"previous": points} if self.name == "follow" else {}

        def first_face(outputs: list[np.ndarray]) -> selfcheck.Results:
            points, scores, boxes, confidence, count = (output[:1] for output in outputs[:5])
            if not count[0]:
                confidence = np.full(1, -1)  # far from any face's
            values = points, boxes.reshape(1, 2, 2), scores[..., None], confidence[..., None]
            return dict(zip(selfcheck.LIMITS, values, strict=True))

        result = selfcheck.compare(
            lambda image: first_face(network.run(names, {"image": image, **given})),
            lambda image: first_face(cpu[self.name].run(names, {"image": image, **given})),
            image,
            eyes,
        )
        selfcheck.refuse_if_off(result, f"{self.name}.engine in {self.precision}", self.precision)
        if not count[0]:
            log.warning(
                "%s.engine's points are unchecked: the CPU finds no face in the test frame.", self.name
            )
            return {}
        return {"check": result}

    def _test_frame(self) -> tuple[np.ndarray, float]:
        """The portrait's head as the engine takes it, and its eye distance."""
        width, height = self.graphs.frame or (0, 0)
        side, image = min(width, height), np.zeros((height, width, 3), np.uint8)
        head = read_image(PORTRAIT)[_HEAD]
        image[:side, :side] = cv2.resize(head, (side, side), interpolation=cv2.INTER_AREA)
        if self.graphs.channels == "nv12":
            luma, colour = np.split(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), [height])
            image = np.vstack([luma, colour.reshape(2, -1).T.reshape(-1, width)])
        return image, PORTRAIT_EYES * side / 256


def whole_engines(bundle: Bundle, finder: Bundle, precision: str, **options: Any) -> list[EngineSpec]:
    """An engine for each of PARTS. `options` are `GraphSpec`'s."""
    graphs = GraphSpec(bundle, finder, **options)
    return [PipelineEngineSpec(bundle, precision, name=part, graphs=graphs) for part in PARTS]


def check_built(bundle: Bundle, finder: Bundle, index: int) -> dict[str, Any]:
    """Check a built folder's pipeline.engine and follow.engine on this GPU. Gives the first one's result."""
    record = cache.read_record(bundle.folder / "pipeline.engine")
    if not {"precision", "shape", "max_faces"} <= record.keys():
        raise BackendError(f"{bundle.folder / 'pipeline.json'} is missing or damaged")
    rows, width, *colours = record["shape"]
    frame, channels = ((width, rows), "bgr") if colours else ((width, rows * 2 // 3), "nv12")
    options = {"frame": frame, "channels": channels, "max_faces": record["max_faces"]}
    with open_device(index) as device, device.current():
        engines, results = Engines(open_library(), device, bundle.folder, default_cache_dir()), []
        for spec in whole_engines(bundle, finder, record["precision"], **options):
            if (bundle.folder / f"{spec.role}.engine").exists():  # 0.2.0 built no follow.engine
                with closing(engines.load(spec)) as network:
                    results.append(spec.check(network))
    return results[0]
