"""The rewritten network gives what the original does. Here its convolutions run unfused, on the CPU."""

import pytest
import torch

from sanlite.backends.torch.fusion import GROUP, FusedConv, fuse
from sanlite.nets.load import build_net

TRUNK = {"stem": 8, "width": 16, "blocks": 1}
STAGES = [{"widths": [16, 24], "refine": False}, {"widths": [16, 24, 32]}, {"widths": [16], "blocks": 1}]
NETS = {
    "one stream": ("san", {"landmarks": 5, "streams": ["original"], "trunk": TRUNK, "stages": STAGES}),
    "two streams": (
        "san",
        {"landmarks": 5, "streams": ["original", "aggregate"], "trunk": TRUNK, "stages": STAGES},
    ),
    "paper": ("san", {"landmarks": 5, "streams": ["original", "aggregate"], "size": "paper"}),
    "finder": ("finder", {"widths": [8, 16, 24]}),
}


def randomised(name):
    torch.manual_seed(0)
    net = build_net(*NETS[name]).eval().requires_grad_(False)
    for module in net.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                tensor.uniform_(0.5, 1.5)
        elif isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    return net


@pytest.mark.slow
@pytest.mark.parametrize("name", NETS)
def test_same_outputs(name):
    net = randomised(name)
    pixels = torch.randint(0, 256, (2, 32, 32 if name == "paper" else 64, 3), dtype=torch.uint8)
    for actual, expected in zip(fuse(net)(pixels, {}), net(pixels), strict=True):
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.parametrize("name", ["one stream", "two streams", "finder"])
def test_only_fused_convolutions_over_whole_channel_groups_are_left(name):
    modules = list(fuse(randomised(name)).modules())
    assert not any(isinstance(m, torch.nn.Conv2d | torch.nn.BatchNorm2d | torch.nn.ReLU) for m in modules)
    assert {count % GROUP for m in modules if isinstance(m, FusedConv) for count in m.weight.shape[:2]} == {0}


def test_where_cudnn_refuses_a_fused_call_the_plain_ones_run(monkeypatch):
    net, pixels = randomised("finder"), torch.randint(0, 256, (1, 32, 32, 3), dtype=torch.uint8)
    expected = fuse(net)(pixels, {})
    monkeypatch.setattr(torch.backends.cudnn, "is_acceptable", lambda x: True)  # on the CPU it then raises
    fused = fuse(net)
    assert torch.equal(fused(pixels, {}), expected)
    assert not any(m.one_call for m in fused.modules() if isinstance(m, FusedConv) and m.relu)
