"""Every example of README.md and docs/ runs, and every link in them leads somewhere.

A page's `python` and `sh` blocks run in order, in one folder and one namespace. A second word on the fence
marks a block that cannot run everywhere:

    gpu        runs where there is a GPU, and is parsed elsewhere
    tensorrt   likewise, but needs TensorRT too
    parse      is only parsed: it needs a camera, a cluster or a download

Parsing checks a command's options with the real CLI, and loads its recipe. A `toml` block that starts with
`# NAME.toml` is saved under that name. Install lines are left to .ci/check-install.
"""

import importlib.util
import os
import re
import shlex
import shutil
import textwrap
from itertools import groupby
from pathlib import Path

import click
import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from sanlite.cli.main import main
from sanlite.formats.pts import write_pts
from sanlite.schemes import WFLW_TO_68
from sanlite.tracking.video import video_writer
from sanlite.train.data import is_validation
from sanlite.train.recipe import load_recipe

ROOT = Path(__file__).resolve().parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```([^\n]*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SETUP = re.compile(r"(pip|sudo|apt|git|cd|source|\.|pytest|\.ci/run|python3? -m (pip|venv|pytest))( |$)")
# The recipes that train here, for one step. The rest take hours or a download, and are only loaded.
TOY = {"fine-tune": [], "finder": ["model.widths=[16,16,16]"], "agents": []}
ONE_STEP = ["batch=2", "export=false", "validations=1", "phase=[{steps=1,rate=1e-6}]"]


def blocks(page):
    """Each fenced block's language, mark and text."""
    for fence, text in FENCE.findall((ROOT / page).read_text(encoding="utf-8")):
        language, _, mark = fence.partition(" ")
        assert language in ("python", "sh", "toml", "json", "text"), fence
        assert mark in ("", "gpu", "tensorrt", "parse"), fence
        yield language, mark, textwrap.dedent(text)


def commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        for joins, words in groupby(shlex.split(line, comments=True), "&&".__eq__):
            if not joins:
                yield list(words)


def parse(name, *arguments):
    """A command's values, as the real CLI reads them."""
    command = main.get_command(click.Context(main), name)
    assert command, f"no such command: {name}"
    values = command.make_context(name, list(arguments)).params
    if name == "train":
        load_recipe(values["recipe"], values["overrides"])
    return values


def run_command(words, really):
    line = shlex.join(words)
    if SETUP.match(line):
        return
    if line.startswith("python -m benchmarks."):
        assert importlib.util.find_spec(words[2]), line
        return
    if "sanlite" not in words:
        assert not really, f"{line}: only sanlite's commands run here, so mark the block `sh parse`"
        return
    start = words.index("sanlite")  # it may follow a variable or a launcher, such as torchrun
    name, *arguments = words[start + 1 :]
    values = parse(name, *arguments)
    # Whatever a block's mark, no example reaches a cluster, another host or a camera.
    outside = start or "://" in line or (name == "track" and not os.path.isfile(values["source"]))
    assert not (really and outside), f"{line}: cannot run here, so mark the block `sh parse`"
    if not really or (name == "train" and values["recipe"] not in TOY):
        return
    if name == "doctor":  # it starts an interpreter for each backend, and tests/cli/test_doctor.py runs it
        return
    if name == "train":
        arguments += [f"--set={setting}" for setting in ONE_STEP + TOY[values["recipe"]]]
    if name == "bench":
        arguments += ["--seconds", "0"]
    result = CliRunner().invoke(main, [name, *arguments], catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"


def follow(page, marks):
    """Run the blocks that have one of `marks`, and parse the others."""
    namespace = {"__name__": "__main__"}
    for language, mark, text in blocks(page):
        if language == "python":
            code = compile(text, f"<an example of {page}>", "exec")
            if mark in marks:
                exec(code, namespace)
        elif language == "sh":
            for words in commands(text):
                run_command(words, mark in marks)
        elif language == "toml":
            named = re.match(r"# (\S+\.toml)", text)
            path = Path(named[1] if named else "unnamed.toml")
            path.write_text(text, encoding="utf-8")
            load_recipe(path)
        else:
            assert not re.search(r"^sanlite ", text, re.MULTILINE), f"a command belongs in `sh`:\n{text}"


@pytest.fixture(scope="session")
def belongings(tmp_path_factory, portrait_path, portrait, tiny):
    """What the examples name, all made of the portrait and model-labelled."""
    folder = tmp_path_factory.mktemp("manual")
    shutil.copy(portrait_path, folder / "photo.jpg")
    with video_writer(folder / "talk.mp4", 30) as write:
        for shift in range(4):
            write(np.ascontiguousarray(portrait[:256, 96 + shift : 352 + shift]))
    shutil.copy(folder / "talk.mp4", folder / "clip.mp4")

    picture = portrait[20:220, 125:325]
    face = tiny.predict(picture)[0]
    held_out = next(name for n in range(1000) if is_validation(Path(name := f"face{n}.jpg")))
    names = ["a.jpg", "b.jpg", held_out]
    sets = [
        "afw",
        "ibug",
        *(f"{source}/{part}set" for source in ("helen", "lfpw") for part in ("train", "test")),
    ]
    sets = [*(f"300w/{name}" for name in sets), "profiles", "wflw", "wild", "scenes"]
    for place in [folder / "photos", *(folder / "DATA" / name for name in sets)]:
        place.mkdir(parents=True)
        for name in names:
            cv2.imwrite(str(place / name), picture)
            write_pts((place / name).with_suffix(".pts"), face.points[0])

    x0, y0, x1, y1 = face.boxes[0].round().astype(int)
    wflw = face.points[0, [np.abs(np.subtract(WFLW_TO_68, index)).argmin() for index in range(98)]]
    scene = f"{{}}\n1\n{x0} {y0} {x1 - x0} {y1 - y0}\n"
    for listing, entry in {
        "wflw/list_98pt.txt": " ".join(map(str, wflw.ravel())) + " {}\n",
        "wild/boxes.txt": f"{{}} {x0} {y0} {x1} {y1}\n",
        "scenes/train_bbx_gt.txt": scene,
        "scenes/test_bbx_gt.txt": scene,
    }.items():
        (folder / "DATA" / listing).write_text("".join(map(entry.format, names)))
    return folder


@pytest.fixture
def desk(belongings, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(belongings, tmp_path / "desk"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, desk):
    follow(page, {""})


@pytest.mark.slow
def test_the_blink_example_counts_rightly(tmp_path, monkeypatch, capsys):
    """Of 100 readable frames, the eyes are shut for 3, then 7 with a flutter. A wink is no blink."""
    eyes = np.full((110, 2), 0.3)
    eyes[20:23] = eyes[50:57] = 0.08
    eyes[53], eyes[70:75, 0], eyes[80:90], eyes[45:60, 1] = 0.2, 0.05, np.nan, np.nan
    rows = (f"{n / 30},{right},{left}\n".replace("nan", "") for n, (right, left) in enumerate(eyes))
    monkeypatch.chdir(tmp_path)
    Path("faces.csv").write_text("time,right_eye,left_eye\n" + "".join(rows))
    exec(list(blocks("docs/readings.md"))[-1][2], {})
    assert capsys.readouterr().out == "blinks: 2, eyes shut: 10.0% of the time\n"
    assert cv2.imread("blinks.png") is not None


def pages_with(wanted):
    return [page for page in PAGES if any(mark == wanted for _, mark, _ in blocks(page))]


@pytest.mark.gpu
@pytest.mark.parametrize("page", pages_with("gpu"))
def test_the_gpu_examples_run(page, desk):
    follow(page, {"", "gpu"})


@pytest.mark.gpu
@pytest.mark.parametrize("page", pages_with("tensorrt"))
def test_the_tensorrt_examples_run(page, real_tensorrt, desk):
    follow(page, {"", "tensorrt"})


@pytest.mark.parametrize(
    ("example", "error"),
    [
        ("```python\nimport sanlite\nsanlite.Detecter()\n```", AttributeError),
        ("```sh\npip install . && sanlite predict missing.jpg\n```", AssertionError),
        ("```sh parse\nsanlite track 0 \\\n  --no-such-flag\n```", click.NoSuchOption),
        ("```text\nsanlite demo\n```", AssertionError),
    ],
)
def test_a_wrong_example_is_caught(example, error, desk, tmp_path):
    (tmp_path / "page.md").write_text(example)
    with pytest.raises(error):
        follow(tmp_path / "page.md", {""})


def prose(path):
    return FENCE.sub("", path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    source = ROOT / page
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(source)):
        path = source.parent / target if target else source
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", prose(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                target
            )
