"""CycleGAN's discriminator, with its history of generated images."""

import torch
from torch import Tensor, nn


class Critic(nn.Module):
    """A PatchGAN with three downsamplings and least-squares losses, for one domain's images in -1..1."""

    history: Tensor
    filled: Tensor

    def __init__(self, width: int, history: int, size: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(3, width, 4, 2, 1), nn.LeakyReLU(0.2)]
        for stride in (2, 2, 1):
            layers += [nn.Conv2d(width, 2 * width, 4, stride, 1), nn.InstanceNorm2d(2 * width)]
            layers += [nn.LeakyReLU(0.2)]
            width *= 2
        self.layers = nn.Sequential(*layers, nn.Conv2d(width, 1, 4, 1, 1))
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, std=0.02)
        self.register_buffer("history", torch.zeros(history, 3, size, size))
        self.register_buffer("filled", torch.zeros(history, 1, 1, 1, dtype=torch.bool))

    def generator_loss(self, fakes: Tensor) -> Tensor:
        """How far the fakes are from passing. No gradient of it reaches the critic."""
        self.requires_grad_(False)
        verdicts = self.layers(fakes).float()
        self.requires_grad_(True)
        return (verdicts - 1).square().mean()

    def own_loss(self, reals: Tensor, fakes: Tensor) -> Tensor:
        """How badly the critic tells them apart. No gradient of it reaches a generator."""
        verdicts = self.layers(torch.cat([reals, self.recall(fakes.detach().float())])).float()
        return ((verdicts[: len(reals)] - 1).square().mean() + verdicts[len(reals) :].square().mean()) / 2

    def recall(self, fakes: Tensor) -> Tensor:
        """Swap half of the fakes for earlier ones, so that the critic does not forget old faults."""
        slots = torch.rand(len(self.history), device=fakes.device).argsort()[: len(fakes) // 2]
        stored = fakes[: len(slots)]
        earlier = torch.where(self.filled[slots], self.history[slots], stored)
        self.history.index_copy_(0, slots, stored)
        self.filled.index_fill_(0, slots, True)
        return torch.cat([earlier, fakes[len(slots) :]])
