"""A PyTorch network rewritten to launch few kernels, since at one face a GPU's time goes to launches."""

import copy
import operator

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from sanlite.nets.layers import normalise
from sanlite.nets.transformer import WithTransformer

#: Tensor cores take channels in groups of this size. For other counts cuDNN pads in kernels of its own.
GROUP = 8

Zeros = dict[tuple[int, ...], Tensor]


class Normalise(nn.Module):
    """`layers.normalise` as one kernel."""

    shift: Tensor

    def __init__(self) -> None:
        super().__init__()
        black, white = (normalise(torch.full((1, 1, 1, 1), level)).flatten() for level in (0, 255))
        self.scale = float(white - black) / 255
        self.register_buffer("shift", black)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.add(self.shift, pixels, alpha=self.scale).permute(0, 3, 1, 2)


class FusedConv(nn.Module):
    """A dense, zero-padded convolution, its bias, and optionally a residual and a ReLU."""

    weight: Tensor
    bias: Tensor

    def __init__(self, conv: nn.Conv2d, weight: Tensor, bias: Tensor, relu: bool) -> None:
        super().__init__()
        self.relu, self.channels, self.one_call = relu, len(weight), True
        self.stride, self.padding = list(conv.stride), [int(side) for side in conv.padding]
        # Square patches that do not overlap are a 1x1 convolution, over enough channels for tensor cores.
        side = conv.stride[0]
        patches = conv.kernel_size == conv.stride == (side, side) and conv.padding == (0, 0)
        self.patch = side if patches else 1
        if self.patch > 1:
            weight, self.stride = weight.permute(0, 2, 3, 1).reshape(self.channels, -1, 1, 1), [1, 1]
        if not relu:
            extra = -self.channels % GROUP
            weight, bias = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, extra)), F.pad(bias, (0, extra))
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor, zeros: Zeros, residual: Tensor | None = None) -> Tensor:
        x, side = x.to(self.weight.dtype), self.patch
        if side > 1:
            count, channels, height, width = x.shape
            grid = x.permute(0, 2, 3, 1).reshape(count, height // side, side, width // side, side * channels)
            x = grid.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)
        if not self.relu:
            return F.conv2d(x, self.weight, self.bias, self.stride, self.padding)[:, : self.channels]
        sizes = zip(x.shape[2:], self.weight.shape[2:], self.stride, self.padding, strict=True)
        shape = (len(x), self.channels, *((n + 2 * pad - k) // step + 1 for n, k, step, pad in sizes))
        if residual is None:
            # cudnn_convolution_relu adds 0 times its uninitialised output instead, which may hold NaN.
            if shape not in zeros:
                zeros[shape] = x.new_zeros(shape).contiguous(memory_format=torch.channels_last)
            residual = zeros[shape]
        residual = residual.to(x.dtype).expand(shape)
        if self.one_call and torch.backends.cudnn.is_acceptable(x):
            try:
                return torch.cudnn_convolution_add_relu(
                    x, self.weight, residual, 1.0, self.bias, self.stride, self.padding, [1, 1], 1
                )
            except torch.OutOfMemoryError:
                raise
            except RuntimeError:  # not every cuDNN has a fused kernel for every shape
                self.one_call = False
        return F.relu(F.conv2d(x, self.weight, self.bias, self.stride, self.padding) + residual)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, WithTransformer) or super().is_leaf_module(module, name)


def fuse(net: nn.Module) -> fx.GraphModule:
    """A copy of `net`, in eval mode, called as `fused(pixels, zeros)`.

    `zeros` is a dict that starts empty and must live as long as any CUDA graph captured with it.
    """
    net = copy.deepcopy(net).eval().requires_grad_(False)
    graph = _Tracer(autowrap_functions=(normalise,)).trace(net)
    fused = fx.GraphModule(net, graph)
    with graph.inserting_after(next(iter(graph.nodes))):
        zeros = graph.placeholder("zeros")
    fused.add_submodule("fused_normalise", Normalise())
    for node in list(graph.nodes):
        if node.target is normalise:
            with graph.inserting_after(node):
                node.replace_all_uses_with(graph.call_module("fused_normalise", node.args))
            graph.erase_node(node)
        elif isinstance(_module(fused, node), nn.Conv2d):
            _fuse_chain(fused, node, zeros)
    for node in graph.nodes:
        if node.target is torch.cat and node.kwargs.get("dim") == 1:
            _keep_padding(fused, node)
    graph.lint()
    fused.delete_all_unused_submodules()
    fused.recompile()
    return fused.eval()


def _module(root: nn.Module, node: fx.Node | None) -> nn.Module | None:
    return root.get_submodule(str(node.target)) if node is not None and node.op == "call_module" else None


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _is_relu(root: nn.Module, node: fx.Node | None) -> bool:
    return node is not None and (node.target is F.relu or isinstance(_module(root, node), nn.ReLU))


def _fuse_chain(root: fx.GraphModule, first: fx.Node, zeros: fx.Node) -> None:
    """Replace convolution [batch norm] [* number] [[+ residual] ReLU] by one FusedConv."""
    conv = _module(root, first)
    assert isinstance(conv, nn.Conv2d)
    weight: Tensor = conv.weight.detach()
    bias: Tensor = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias.detach()
    chain = [first]
    arguments: tuple[fx.node.Argument, ...] = (first.args[0], zeros)

    user = _only_user(first)
    norm = _module(root, user)
    if (
        user
        and isinstance(norm, nn.BatchNorm2d)
        and norm.running_var is not None
        and norm.running_mean is not None
    ):
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        weight, bias = weight * gain[:, None, None, None], (bias - norm.running_mean) * gain + norm.bias
        chain.append(user)
        user = _only_user(user)
    if user and user.target is operator.mul and isinstance(user.args[1], int | float):
        weight, bias = weight * user.args[1], bias * user.args[1]
        chain.append(user)
        user = _only_user(user)
    if (
        user
        and user.target is operator.add
        and len(user.all_input_nodes) == 2
        and _is_relu(root, _only_user(user))
    ):
        arguments += tuple(node for node in user.all_input_nodes if node is not chain[-1])
        chain.append(user)
        user = _only_user(user)
    relu = _is_relu(root, user)
    if user and relu:
        chain.append(user)

    name = f"fused_{first.name}"
    root.add_submodule(name, FusedConv(conv, weight, bias, relu))
    with root.graph.inserting_after(chain[-1]):
        chain[-1].replace_all_uses_with(root.graph.call_module(name, arguments))
    for node in reversed(chain):
        root.graph.erase_node(node)


def _keep_padding(root: fx.GraphModule, cat: fx.Node) -> None:
    """Join padded outputs as they are, so that the convolution that reads them gets whole groups too."""
    reader, parts = _only_user(cat), cat.all_input_nodes
    consumer = _module(root, reader)
    producers = [module for part in parts if isinstance(module := _module(root, part), FusedConv)]
    if not (reader and isinstance(consumer, FusedConv) and reader.args[0] is cat and consumer.patch == 1):
        return
    counts = [producer.channels for producer in producers]
    if sum(counts) != consumer.weight.shape[1]:  # some part is no convolution's
        return
    columns = []
    for part, producer, weight in zip(parts, producers, consumer.weight.split(counts, 1), strict=True):
        if _only_user(part):
            producer.channels = len(producer.weight)
        columns.append(F.pad(weight, (0, 0, 0, 0, 0, producer.channels - weight.shape[1])))
    consumer.weight = torch.cat(columns, 1)
