"""The whole pipeline as one TensorRT engine, for programs that run it without sanlite."""

from collections.abc import Iterable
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
from sanlite.pipeline.onnx.pipeline import FIXED_FACES, check_pipeline, pipeline_graph

_OUTPUTS = ["points", "scores", "boxes", "confidence", "count"]
_HEAD = np.s_[:256, 96:352]  # of the portrait


@dataclass(frozen=True, kw_only=True)
class PipelineEngineSpec(EngineSpec):
    finder: Bundle
    frame: tuple[int, int]  # width and height
    max_faces: int | None = None

    def __post_init__(self) -> None:
        check_pipeline(self.bundle, self.frame, self.max_faces)
        super().__post_init__()

    @property
    def role(self) -> str:
        return "pipeline"

    def profiles(self) -> list[Profile]:
        return [Profile(batch=(1, 1, 1))]  # no axis is free, so it holds the input's own shape

    def describe(self) -> dict[str, Any]:
        return {
            "finder": self.finder.digest,
            "input": "image",
            "shape": [self.frame[1], self.frame[0], 3],
            "max_faces": self.max_faces or FIXED_FACES,
            "outputs": _OUTPUTS,
        }

    def graph(self) -> bytes:
        return pipeline_graph(
            self.bundle, self.finder, self.precision, "tensorrt", self.frame, self.max_faces
        )

    def check(self, network: EngineNetwork) -> dict[str, Any]:
        """Hold the first face against this graph's in fp32 on the CPU, in a frame that shows the portrait."""
        side = min(self.frame)
        image = np.zeros((self.frame[1], self.frame[0], 3), np.uint8)
        image[:side, :side] = cv2.resize(
            read_image(PORTRAIT)[_HEAD], (side, side), interpolation=cv2.INTER_AREA
        )
        cpu = Session(replace(self, precision="fp32").graph(), None)

        def first_face(outputs: Iterable[np.ndarray]) -> selfcheck.Results:
            points, scores, boxes, confidence, count = (output[:1] for output in outputs)
            if not count[0]:
                confidence = np.full(1, -1)  # far from any face's
            values = points, boxes.reshape(1, 2, 2), scores[..., None], confidence[..., None]
            return dict(zip(selfcheck.LIMITS, values, strict=True))

        result = selfcheck.compare(
            lambda image: first_face(_run(network, image)),
            lambda image: first_face(cpu.run(_OUTPUTS, {"image": image})),
            image,
            PORTRAIT_EYES * side / 256,
        )
        selfcheck.refuse_if_off(result, f"pipeline.engine in {self.precision}", self.precision)
        if not cpu.run(["count"], {"image": image})[0].any():
            log.warning("pipeline.engine's points are unchecked: the CPU finds no face in the test frame.")
            return {}
        return {"check": result}


def check_built(bundle: Bundle, finder: Bundle, index: int) -> dict[str, Any]:
    """Check a built folder's pipeline.engine on this GPU."""
    record = cache.read_record(bundle.folder / "pipeline.engine")
    if not {"precision", "shape", "max_faces"} <= record.keys():
        raise BackendError(f"{bundle.folder / 'pipeline.json'} is missing or damaged")
    height, width, _ = record["shape"]
    spec = PipelineEngineSpec(
        bundle, record["precision"], finder=finder, frame=(width, height), max_faces=record["max_faces"]
    )
    with open_device(index) as device, device.current():
        engines = Engines(open_library(), device, bundle.folder, default_cache_dir())
        with closing(engines.load(spec)) as network:
            return spec.check(network)


def _run(network: EngineNetwork, image: np.ndarray) -> list[np.ndarray]:
    """Closing the device frees the image's buffer."""
    device = network.device
    pixels = device.empty(image.shape, np.uint8)
    with closing(network.bind(pixels)) as step:
        device.upload(pixels.ptr, image)
        outputs = step.enqueue()
        results = [np.empty(outputs[name].shape, outputs[name].dtype) for name in _OUTPUTS]
        for name, result in zip(_OUTPUTS, results, strict=True):
            device.download(result, outputs[name].ptr)
        device.synchronize()
    return results
