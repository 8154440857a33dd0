"""One optimiser step: on the CPU, across torchrun's processes, or replayed as a CUDA graph."""

import math
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

from sanlite.train.muon import Muon
from sanlite.train.recipe import Phase
from sanlite.train.task import Task

EAGER_STEPS = 3  # cuDNN picks its kernels, and the optimiser makes its state, before a capture

SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "hold-linear": lambda done: min(1.0, 2 * (1 - done)),  # flat for the first half
    "halving": lambda done: 0.5 ** sum(done >= mark for mark in (0.6, 0.7, 0.8, 0.9)),  # the paper's
}


def learning_rate(phase: Phase, step: int) -> float:
    return (
        phase.rate * min(1.0, (step + 1) / (phase.warmup + 1)) * SCHEDULES[phase.schedule](step / phase.steps)
    )


def _optimizer(task: Task) -> torch.optim.Optimizer:
    recipe, cuda = task.recipe, task.device.type == "cuda"
    members: dict[tuple[float, bool], list[nn.Parameter]] = {}
    for name, parameter in task.named_parameters():
        if parameter.requires_grad:
            members.setdefault((task.rate_scale(name), parameter.dim() in (2, 4)), []).append(parameter)
    groups = [
        {"params": parameters, "scale": scale, "weight_decay": recipe.weight_decay if decays else 0.0}
        for (scale, decays), parameters in members.items()
    ]
    first, second = recipe.betas
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=first, nesterov=first > 0, fused=True)
    kind = Muon if recipe.optimizer == "muon" else torch.optim.AdamW
    return kind(groups, betas=(float(first), float(second)), fused=True, capturable=cuda)


class Stepper:
    """Steps through one phase. Compact networks are bound by kernel launches, which a graph removes."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.optimizer = _optimizer(task)
        groups = self.optimizer.param_groups
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self.scales = torch.tensor([group["scale"] for group in groups], device=task.device)
        self.rates = self.scales.clone()
        self.cuda = task.device.type == "cuda"
        self.captures = self.cuda and task.recipe.cuda_graph and not dist.is_initialized()
        self.graph: torch.cuda.CUDAGraph | None = None
        self.stream = torch.cuda.Stream() if self.captures else None
        self.loss = torch.zeros((), device=task.device)
        self.taken = 0

    def __call__(self, rate: float) -> Tensor:
        """Take a step, and return its loss without waiting for it."""
        torch.mul(self.scales, rate, out=self.rates)
        if self.stream is None:
            self._step()
        elif self.taken < EAGER_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                self._step()
            torch.cuda.synchronize()
        else:
            if self.graph is None:
                self.graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graph, stream=self.stream):
                    self._step()
            self.graph.replay()
        self.taken += 1
        return self.loss

    def _step(self) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate if self.cuda else float(rate)  # a graph reads its rate from device memory
        loss = self.task.loss()
        loss.backward()
        if dist.is_initialized():
            self._average_gradients()
        if self.task.recipe.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.task.recipe.clip)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.loss.copy_(loss.detach())

    def _average_gradients(self) -> None:
        """In one exchange. DistributedDataParallel takes as many lines, and warns about tasks like ours."""
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / dist.get_world_size()
        dist.all_reduce(flat)
        for gradient, mean in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))
