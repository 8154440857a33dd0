import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from sanlite.model.bundle import open_bundle
from sanlite.nets.decode import decode
from sanlite.nets.load import load_net
from sanlite.nets.san import SAN
from sanlite.train.recipe import load_recipe


@pytest.mark.parametrize(
    ("streams", "outputs"), [(["original"], 3), (["aggregate"], 3), (["original", "aggregate"], 4)]
)
def test_either_stream_can_be_switched_off(streams, outputs):
    torch.manual_seed(0)
    net = SAN({**load_recipe("san").model, "streams": streams, "landmarks": 7, "pupils": False})
    images = [torch.randn(2, 3, 64, 64, requires_grad=True) for _ in range(2)]
    maps, face_logit = net.detect(images[0], images[1] if "aggregate" in streams else None)
    maps[-1].square().sum().backward()
    assert [tuple(each.shape) for each in maps] == [(2, 7, 8, 8)] * outputs and face_logit.shape == (2,)
    assert [image.grad is not None for image in images] == [
        name in streams for name in ("original", "aggregate")
    ]
    assert (net.generators is not None) == ("aggregate" in streams)


def test_the_streams_give_the_same_in_one_batch_as_in_turn():
    net = load_net(open_bundle("san"))
    crops = torch.randint(
        256, (2, 128, 128, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    in_turn = net(crops)
    net.training = True  # of the top module only, so the batch norms keep their statistics
    assert all(torch.allclose(a, b, atol=1e-2) for a, b in zip(net(crops), in_turn, strict=True))


@pytest.mark.slow
def test_san_costs_at_most_600_million_multiply_adds():
    with FlopCounterMode(display=False) as counter:
        load_net(open_bundle("san"))(torch.zeros(1, 128, 128, 3, dtype=torch.uint8))
    assert 0 < counter.get_total_flops() / 2 <= 0.6e9


def test_a_peak_between_two_cells_decodes_between_their_pixels():
    maps = torch.zeros(1, 1, 16, 16)
    maps[0, 0, 3, 9:11] = 1
    points, scores = decode(maps, 128, {"factor": 16, "score": "clip"})
    assert (points[0, 0] - torch.tensor([8 * 9.5 + 3.5, 8 * 3 + 3.5])).abs().max() <= 0.25
    assert scores[0, 0] == 1
