"""Every kernel on awkward inputs, without PyTorch: what compute-sanitizer watches."""

from __future__ import annotations

import numpy as np

from sanlite import geometry
from sanlite.backends.cuda import staging
from sanlite.backends.cuda.device import Device
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.cuda.kernels import PEAK, Kernels
from sanlite.image import DeviceFrame
from sanlite.model.description import Decode


def run(device: Device) -> None:
    staging.FIRST_BYTES = 1  # so the upload buffer ends where its pixels do
    random, kernels, table = np.random.default_rng(0), Kernels(device, None), staging.Staging(device, 8)
    image = random.integers(0, 256, (61, 83, 3), np.uint8)
    resident = device.allocate(image.nbytes)
    device.upload(resident, image)
    boxes = [[10, 10, 40, 40], [-20, -20, 30, 30], [60, 40, 120, 100], [-100, -100, 200, 200]] * 2
    affines = geometry.box_affines(boxes, {"rule": "square", "scale": 1.3}, 30, roll=0.4)
    frames = [DeviceFrame(resident, image.shape, image.strides, "rgb", None, None)] * 4 + [image] * 4
    table.load(frames, affines, 30, 30)
    target, crops = device.empty((8, 30, 30, 3), np.uint8), np.empty((8, 30, 30, 3), np.uint8)
    kernels.crop(table.table, target)
    device.download(crops, target.ptr)
    device.synchronize()
    if not (crops.any() and (crops[:4, ..., ::-1] == crops[4:]).all()):
        raise SystemExit("the crops of a device frame and of a host frame differ")

    cases = (
        (16, 16, 16, np.float16),
        (16, 16, 8, np.float32),
        (5, 9, 3, np.float32),
        (66, 70, 2, np.float16),
    )
    for height, width, factor, dtype in cases:
        heatmaps = random.standard_normal((2, 3, height, width)).astype(dtype)
        heatmaps[0, 0, 1, 1] = np.nan
        if factor < 8:
            heatmaps[1, 1] = 1  # flat, so every cell is sampled
        source, peaks = device.empty(heatmaps.shape, dtype), device.empty((2, 3), PEAK)
        results = [device.pinned((count,), np.float32) for count in (12, 6, 2)]
        device.upload(source.ptr, heatmaps)
        kernels.decode(source, factor, peaks.ptr)
        rule = Decode(factor, "sigmoid", 4)
        kernels.place(
            peaks.ptr, source.ptr, table.table, source.shape, 30, rule, [one.ptr for one in results]
        )
        device.synchronize()
        if (results[1].array > 0.5).tolist() != [False] + [True] * 5:
            raise SystemExit(f"wrong scores for {width}x{height} heatmaps: {results[1].array}")


if __name__ == "__main__":
    with open_device(0) as opened, opened.current():
        run(opened)
