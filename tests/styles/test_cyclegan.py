import pytest
import torch

from sanlite.styles.critic import Critic
from sanlite.styles.cyclegan import spread
from sanlite.styles.datasets import write_styles
from sanlite.train.loop import train
from sanlite.train.recipe import load_recipe


def test_each_adversarial_loss_reaches_only_its_own_side():
    critic, reals = Critic(4, 4, 32), torch.rand(2, 3, 32, 32)
    fakes = torch.rand(2, 3, 32, 32, requires_grad=True)
    critic.generator_loss(fakes).backward()
    assert fakes.grad.any() and all(parameter.grad is None for parameter in critic.parameters())
    fakes.grad = None
    critic.own_loss(reals, fakes).backward()
    assert fakes.grad is None and all(parameter.grad is not None for parameter in critic.parameters())


def test_the_history_gives_half_earlier_images_and_no_blank_ones():
    torch.manual_seed(0)
    critic = Critic(4, 6, 1)
    for step in range(1, 40):
        shown = critic.recall(torch.full((4, 3, 1, 1), float(step)))[:, 0, 0, 0]
        assert shown.min() >= 1
    assert (shown[:2] < step).all() and (shown[2:] == step).all()


def test_washing_pictures_out_does_not_count_as_agreement():
    versions = list(torch.rand(4, 2, 3, 8, 8))
    assert spread([0.1 * each for each in versions]) == pytest.approx(spread(versions), rel=1e-4)
    assert spread([versions[0]] * 4) == 0


@pytest.mark.slow
def test_training_pulls_the_styles_together(toy_data, tmp_path):
    write_styles(toy_data / "faces", tmp_path, ["gray"])
    settings = [f"sources={{a=['{tmp_path / 'gray'}'],b=['faces']}}", "batch=2", "options.size=32"]
    settings += ["options.critic_width=4", "phase=[{steps=60,rate=2e-3}]"]
    train(load_recipe("generators", settings), toy_data, tmp_path / "run", "cpu")
    log = (tmp_path / "run/training/log.jsonl").read_text()
    assert float(log.rpartition('"validation":')[2].strip("} \n")) < 0.9  # an untrained pair gives 1
