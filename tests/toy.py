"""A toy data set made of the portrait, so that training is tested without the research data."""

import cv2
import numpy as np
import pytest

from sanlite.formats.pts import write_pts

TOY_MODEL = """
[model]
landmarks = 68
streams = ["original"]
trunk = { stem = 8, width = 16, blocks = 0 }
stages = [{ widths = [16, 16, 16], refine = false }, { widths = [16] }]
"""


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory, portrait, tiny):
    """`faces/`: twelve moved portraits with model-labelled points. `scenes.txt`: the same, boxed."""
    folder = tmp_path_factory.mktemp("toy")
    (folder / "faces").mkdir()
    face = tiny.predict(portrait, boxes=[[178, 62, 270, 178]])
    random, lines = np.random.default_rng(0), []
    for index in range(12):
        move = cv2.getRotationMatrix2D((225, 120), random.uniform(-10, 10), random.uniform(0.6, 0.9))
        move[:, 2] += random.uniform(-10, 10, 2) - (125, 30)
        cv2.imwrite(str(folder / f"faces/face{index}.png"), cv2.warpAffine(portrait, move, (200, 180)))
        write_pts(folder / f"faces/face{index}.pts", cv2.transform(face.points, move)[0])
        (x0, y0), (x1, y1) = cv2.transform(face.boxes.reshape(1, 2, 2), move)[0].round().astype(int)
        lines += [f"faces/face{index}.png", "1", f"{x0} {y0} {x1 - x0} {y1 - y0} 0 0 0 0 0 0"]
    (folder / "scenes.txt").write_text("\n".join(lines) + "\n")
    return folder


@pytest.fixture(scope="session")
def toy_recipe(toy_data):
    """A landmark recipe that takes a second."""
    path = toy_data / "toy.toml"
    path.write_text(
        'name = "toy"\ntask = "landmarks"\nbatch = 4\nexport = false\nvalidations = 2\n'
        + TOY_MODEL
        + '[sources]\nfaces = ["faces"]\n[options]\nsize = 64\nfactor = 8\n'
        + "[[phase]]\nsteps = 8\nrate = 5e-3\n"
    )
    return path
