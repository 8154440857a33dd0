"""Muon (Jordan et al., 2024): a kernel steps along its orthogonalised momentum. It needs far fewer steps."""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
POLYNOMIAL = (3.4445, -4.775, 2.0315)  # five rounds of it take every singular value near to 1
ADAM_SIZE = 0.2  # the usual root mean square of AdamW's step, so that one rate serves both


def orthogonalise(wide: Tensor) -> Tensor:
    """Newton-Schulz, on the small Gram matrix. PyTorch's own works in bf16, which most CPUs emulate."""
    wide = wide / (wide.norm() + 1e-12)
    gram, (a, b, c) = wide @ wide.T, POLYNOMIAL
    total = unit = torch.eye(len(wide), device=wide.device)
    for _ in range(5):
        factor = torch.addmm(a * unit + b * gram, gram, gram, alpha=c)
        total, gram = factor @ total, factor @ gram @ factor
    return total @ wide


class Muon(torch.optim.AdamW):
    """Muon for the kernels that span several pixels, and AdamW for the rest."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.grad is None or kernel.dim() != 4 or kernel.shape[2] == 1:
                    continue
                state = self.state[kernel]
                if not state:  # AdamW looks for a `step` when it loads
                    state.update(step=kernel.new_zeros(()), momentum=torch.zeros_like(kernel))
                state["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
                direction = orthogonalise(kernel.grad.lerp(state["momentum"], MOMENTUM).flatten(1))
                size = ADAM_SIZE * max(direction.shape) ** 0.5
                kernel -= group["lr"] * (size * direction.view(kernel.shape) + group["weight_decay"] * kernel)
                kernel.grad = None  # so that AdamW passes it over
        super().step()
