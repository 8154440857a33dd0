"""The timings that need PyTorch: the baselines, and the time of each kernel."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextlib import nullcontext
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.gpu.measures import Figures, Job, Scenes, median_ms, timed
from sanlite import Detector, geometry
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.cuda.kernels import PEAK, Kernels
from sanlite.backends.torch import cuda as torch_cuda
from sanlite.nets.decode import decode, reference_peaks
from sanlite.nets.load import load_net


def crops_of(detector: Detector, frame: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = detector.bundle.meta["input_size"]
    affines = geometry.box_affines(boxes, detector.bundle.meta["crop"], size)
    return np.array([geometry.crop(frame, affine, size, size) for affine in affines]), affines


def against_eager(detector: Detector, scenes: Scenes) -> Callable[[], Figures]:
    """Eager: crop on the CPU, the module as trained, the reference decode. Its faster precision counts."""
    net, meta = load_net(detector.bundle).cuda(), detector.bundle.meta

    def eager(half: bool) -> np.ndarray:
        crops, affines = crops_of(detector, *scenes.next())
        with torch.inference_mode(), torch.autocast("cuda") if half else nullcontext():
            heatmaps, logits = net(torch.from_numpy(crops).cuda())
            points, scores = decode(heatmaps, meta["input_size"], meta["decode"])
            points, scores, logits = (one.cpu().numpy() for one in (points, scores, logits))
        return geometry.apply(affines, points)

    eager(True), eager(False)

    def measure() -> Figures:
        half, full = median_ms(lambda: eager(True), 0.2), median_ms(lambda: eager(False), 0.2)
        ours = median_ms(lambda: detector.predict(*scenes.next()), 0.2)
        speedup = round(min(half, full) / ours, 2)
        return {"eager_fp16_ms": half, "eager_fp32_ms": full, "ours_ms": ours, "speedup": speedup}

    return measure


def device_frame(detector: Detector, scenes: Scenes) -> Figures:
    frame, crowd = torch.from_numpy(scenes.frames[0]).cuda(), torch.from_numpy(scenes.crowd).cuda()
    batch_ms = median_ms(lambda: detector.predict(crowd, scenes.crowd_boxes))
    return {
        "one_box_ms": median_ms(lambda: detector.predict(frame, scenes.boxes[0])),
        "faces_per_s": round(len(scenes.crowd_boxes) / batch_ms * 1000),
    }


def kernels(detector: Detector, scenes: Scenes) -> Figures:
    """Microseconds of each kernel of one call, in order."""
    figures = {}
    for name, arguments in {"one": scenes.next(), "batch": (scenes.crowd, scenes.crowd_boxes)}.items():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(3):
                detector.predict(*arguments)
        events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        spans = sorted((event.time_range.start, event.time_range.end, event.name) for event in events)
        last = spans[len(spans) - len(spans) // 3 :]
        figures[name] = [
            f"at {start - last[0][0]:.0f}: {end - start:.1f} {what[:120]}" for start, end, what in last
        ]
    return figures


def decode_job() -> Job:
    """Real heatmaps of 32 faces. Each call is waited for, on the host's clock, so launch costs count."""
    cpu = Detector("san-tiny", "torch", "cpu")
    scenes, factor = Scenes(cpu), cpu.bundle.meta["decode"]["factor"]
    crops = np.concatenate([crops_of(cpu, *scenes.next())[0] for _ in range(32)])
    heatmaps = load_net(cpu.bundle)(torch.from_numpy(crops))[0].contiguous().cuda()
    device = open_device(0)
    device.push()
    ours, peaks = Kernels(device, None), device.pinned(heatmaps.shape[:2], PEAK)

    def compare(dtype: torch.dtype) -> Figures:
        inputs = [heatmaps.roll(shift, 0).to(dtype) for shift in range(8)]
        tensors, arrays = itertools.cycle(inputs), itertools.cycle(list(map(torch_cuda.describe, inputs)))
        on_device = device.empty(heatmaps.shape[:2], PEAK)

        def reference() -> None:
            F.interpolate(next(tensors), scale_factor=factor, mode="bicubic").flatten(2).argmax(2)
            torch.cuda.synchronize()

        def fused() -> None:
            ours.decode(next(arrays), factor, on_device.ptr)
            device.synchronize()

        slow, fast = median_ms(reference), median_ms(fused)
        graph = device.capture(lambda: [ours.decode(next(arrays), factor, on_device.ptr) for _ in range(50)])
        alone = median_ms(lambda: (graph.launch(), device.synchronize())) / 50
        ours.decode(torch_cuda.describe(inputs[0]), factor, peaks.ptr)
        device.synchronize()
        expected = reference_peaks(inputs[0].float(), factor)[0].cpu().numpy()
        same = (np.stack([peaks.array["x"], peaks.array["y"]], 2) == expected).all(axis=2).mean()
        figures = {"reference_ms": slow, "ours_ms": fast, "kernel_alone_ms": round(alone, 4)}
        return {**figures, "speedup": round(slow / fast, 1), "same_peak": round(float(same), 4)}

    return {"fp32": lambda: compare(torch.float32), "fp16": lambda: compare(torch.float16)}


def alternatives_job() -> Job:
    """What each choice of the PyTorch step is worth, at one face."""
    settings = torch_cuda.cudnn_settings
    patches = {
        "cudnn_heuristics": mock.patch.object(torch_cuda, "cudnn_settings", lambda _: settings(False)),
        "separate_bias_and_relu": mock.patch.object(torch.backends.cudnn, "is_acceptable", lambda _: False),
        "no_graph": mock.patch("sanlite.backends.cuda.device_bindings.BindingsDevice.graphs", False),
    }

    def measure(patch: mock._patch) -> Figures:
        with patch, Detector("san-tiny", "torch", "cuda", "fp16") as detector:
            scenes = Scenes(detector, 8)
            return timed(lambda: detector.predict(*scenes.next()))

    torch.zeros(1, 8, 8, 8, device="cuda")  # start CUDA before the turn comes
    return {name: lambda patch=patch: measure(patch) for name, patch in patches.items()}
