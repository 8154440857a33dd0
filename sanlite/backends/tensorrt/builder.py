"""ONNX to a serialised engine, by the calls that TensorRT 10.3 to 11 and TensorRT-RTX have in common.

Networks are strongly typed, so the precision is the graph's own: TensorRT 11 has no other way to set it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sanlite import install
from sanlite.backends.tensorrt.library import Library
from sanlite.errors import BackendError


class Profile(NamedTuple):
    """The smallest, usual and largest length of the inputs' free axes. Kernels are tuned for the usual."""

    batch: tuple[int, int, int]
    side: tuple[int, int, int] | None = None  # any free axis but the first


def build_engine(library: Library, graph: bytes, profiles: Sequence[Profile], gpu: str | None) -> bytes:
    """An engine for the current CUDA device, which `gpu` names.

    With None, TensorRT-RTX builds one that any card it supports from Ampere on can load.
    """
    api = library.api
    if library.rtx and gpu and gpu.endswith("(SM 7.5)"):
        from sanlite.export.graphs.edit import Graph
        from sanlite.export.graphs.workarounds import products_as_convolutions

        graph = products_as_convolutions(Graph.read(graph)).serialise()
    library.forget_errors()
    try:
        builder = api.Builder(library.logger)
    except TypeError:  # how the bindings report a constructor that returned null
        raise library.failure("start its builder") from None
    network = builder.create_network(1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = api.OnnxParser(library.check(network, "create a network"), library.logger)
    if not parser.parse(graph):
        causes = "; ".join(parser.get_error(i).desc().strip() for i in range(parser.num_errors))
        raise BackendError(f"{library.name} cannot read the ONNX graph: {' '.join(causes.split())}")

    config = library.check(builder.create_builder_config(), "create a builder configuration")
    config.clear_flag(api.BuilderFlag.TF32)  # it would round fp32 products to 10 bits
    for profile in profiles:
        shapes = builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            shapes.set_shape(tensor.name, *_shapes(tuple(tensor.shape), profile))
        library.check(config.add_optimization_profile(shapes) >= 0, f"take the shapes {profile}")
    if library.rtx:
        _configure_rtx(library, config, gpu)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        error = library.failure(f"build an engine for {gpu}" if gpu else "build an engine")
        if "FP32 GEMM" in str(error):
            raise BackendError(
                f"{error}. This model multiplies two computed fp32 matrices, which TensorRT-RTX cannot do on "
                f"Turing. Try precision='fp16', or standard TensorRT; {install.cure('tensorrt')}"
            )
        raise error
    return bytes(plan)


def _shapes(declared: tuple[int, ...], profile: Profile) -> list[tuple[int, ...]]:
    ranges = []
    for axis, length in enumerate(declared):
        free = profile.side if axis else profile.batch
        if length >= 0:
            ranges.append((length,) * 3)
        elif free is None:
            raise BackendError(f"the graph's input has the shape {declared}; only its batch may be free")
        else:
            ranges.append(free)
    return list(zip(*ranges, strict=True))


def _configure_rtx(library: Library, config: Any, gpu: str | None) -> None:
    config.set_flag(library.api.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or no CUDA graph can capture it
    if gpu:
        config.num_compute_capabilities = 1
        library.check(
            config.set_compute_capability(library.api.ComputeCapability.CURRENT, 0), f"target {gpu}"
        )
