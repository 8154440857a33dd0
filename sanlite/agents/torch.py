"""The agents' networks in PyTorch: the reference, on the CPU or a GPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import cast

import numpy as np
import torch

from sanlite.agents.backend import AgentsBackend
from sanlite.agents.nets import AgentNets, on_arrays
from sanlite.backends.fork import ForkGuard
from sanlite.backends.torch.cpu import limited_threads
from sanlite.errors import BackendError
from sanlite.model.bundle import Bundle
from sanlite.nets.load import load_net


def open_torch(
    bundle: Bundle, finder: Bundle, index: int | None, precision: str, threads: int | None
) -> AgentsBackend:
    if precision not in ("auto", "fp32"):
        raise BackendError(f"torch runs agents in fp32 only; for {precision} use backend='onnxruntime'")
    settings: Callable[[], AbstractContextManager[None]]
    if index is None:
        device, settings = "cpu", partial(limited_threads, threads, ForkGuard())
    elif index < torch.cuda.device_count():
        from sanlite.backends.torch.cuda import cudnn_settings

        device, settings = f"cuda:{index}", partial(cudnn_settings, benchmark=False)
    else:
        raise BackendError(
            f"torch {torch.__version__} sees no cuda:{index}; install a CUDA build of it, or use device='cpu'"
        )

    def run(net: torch.nn.Module, inputs: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
        with settings():
            return on_arrays(net, inputs)

    nets = cast(AgentNets, load_net(bundle)).to(device)
    find = partial(run, load_net(finder).to(device))
    return AgentsBackend(bundle, ("torch", device, "fp32"), find, lambda name: partial(run, nets[name]))
