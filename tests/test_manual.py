"""Every example of the manual runs, it names only options that exist, and every link leads somewhere.

A page's blocks run in order, in one folder and one namespace. A `toml` block starts with `# NAME.toml`, and
is saved and loaded. A `json` block must have the keys of a line that the page's commands wrote. Only a second
word on the fence excuses a block:

    gpu        it needs a GPU, and runs where there is one
    tensorrt   likewise, but it needs TensorRT too
    data       it needs the research data or another download

Its options are then still read by the real CLI, and its recipe is loaded. Training runs for one step, and
camera 0 is a stand-in. Of an install line only the extras are checked, since .ci/run does the installing.
"""

import importlib.util
import json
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

import sanlite
from sanlite.cli.main import main
from sanlite.formats.pts import write_pts
from sanlite.schemes import WFLW_TO_68
from sanlite.tracking.video import video_writer
from sanlite.train.data import is_validation
from sanlite.train.recipe import load_recipe

ROOT = Path(__file__).resolve().parents[1]


def find(*patterns):
    return sorted(path.relative_to(ROOT).as_posix() for pattern in patterns for path in ROOT.glob(pattern))


MANUAL = find("README.md", "docs/*.md")
PAGES = MANUAL + find("sanlite/**/README.md", "models/**/README.md")
OTHERS = find(
    "CHANGELOG.md", "CONTRIBUTING.md", "benchmarks/README.md", "export/README.md", "export/*/README.md"
)
FENCE = re.compile(r"^ *```([^\n]*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
INSTALL = re.compile(r"pip install (?:-e )?\.(?:\[(.+)\])?")
ONE_STEP = ["batch=2", "validations=1", "phase=[{steps=1,rate=1e-6}]"]
SMALLER = {"finder": ["model.widths=[16,16,16]"], "agents": ["export=false"]}


def blocks(page):
    """Each fenced block's language, mark and text."""
    source = (ROOT / page).read_text(encoding="utf-8")
    assert not re.search("```|~~~", FENCE.sub("", source)), "a fence that this test cannot read"
    for fence, text in FENCE.findall(source):
        language, _, mark = fence.partition(" ")
        assert language in ("python", "sh", "toml", "json"), f"cannot run a block of {fence!r}"
        assert mark in ("", "gpu", "tensorrt", "data"), f"no such mark: {fence!r}"
        yield language, mark, textwrap.dedent(text)


def commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        for joins, words in groupby(shlex.split(line, comments=True), "&&".__eq__):
            if not joins:
                yield list(words)


def command_named(name):
    command = main.get_command(click.Context(main), name)
    assert command, f"no such command: {name}"
    return command


def run_command(words, mark, really):
    line = " ".join(words)
    if install := INSTALL.fullmatch(line):
        project = (ROOT / "pyproject.toml").read_text()
        for extra in install[1].split(",") if install[1] else []:
            assert f"\n{extra} = [" in project, f"no such extra: {extra}"
        return
    if line == "python -m pytest":  # that is running now
        return
    if words[0] != "sanlite":
        assert mark, f"{line}: only sanlite's commands run here"
        if line.startswith("python -m "):
            assert importlib.util.find_spec(words[2]), line
        if "sanlite" not in words:  # it may follow a variable
            return
    name, *arguments = words[words.index("sanlite") + 1 :]
    values = command_named(name).make_context(name, list(arguments)).params
    if name == "train":
        load_recipe(values["recipe"], values["overrides"])
        arguments += [f"--set={setting}" for setting in ONE_STEP + SMALLER.get(values["recipe"], [])]
    if name == "bench":
        arguments += ["--seconds", "0"]
    if really:
        assert "://" not in line, f"{line}: no example may reach another host"
        result = CliRunner().invoke(main, [name, *arguments], catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"


def outline(value):
    """JSON's keys and nesting, without its values."""
    if isinstance(value, dict):
        return {key: outline(each) for key, each in value.items()}
    return list(map(outline, value[:1])) if isinstance(value, list) else None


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
                run_command(words, mark, mark in marks)
        elif language == "toml":
            path = Path(re.match(r"# (\S+\.toml)", text)[1])
            path.write_text(text, encoding="utf-8")
            load_recipe(path)
        else:
            written = [json.loads(path.read_text().splitlines()[0]) for path in Path().glob("*.jsonl")]
            assert outline(json.loads(text)) in map(outline, written), text


@pytest.fixture(scope="session")
def belongings(tmp_path_factory, portrait_path, portrait, tiny):
    """What the examples name, all made of the portrait and model-labelled."""
    folder = tmp_path_factory.mktemp("manual")
    shutil.copy(portrait_path, folder / "photo.jpg")
    with video_writer(folder / "talk.mp4", 30) as write:
        for shift in range(4):
            write(np.ascontiguousarray(portrait[:256, 96 + shift : 352 + shift]))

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
    keypoints = np.column_stack([face.points[0, :63:3], np.full(21, 2)]).ravel().tolist()
    images = [{"id": n, "file_name": f"wild/{name}"} for n, name in enumerate(names)]
    faces = [{"image_id": n, "keypoints": keypoints} for n in range(len(names))]
    (folder / "DATA/annotations.json").write_text(json.dumps({"images": images, "annotations": faces}))
    return folder


class Camera(dict):
    """Grants any mode, and shows the portrait."""

    def __init__(self):
        self.frame = cv2.imread("photo.jpg")

    def isOpened(self):
        return True

    def get(self, key):
        return super().get(key, 0.0)

    def set(self, key, value):
        self[key] = value

    def read(self):
        return True, self.frame.copy()

    def release(self):
        pass


@pytest.fixture
def desk(belongings, tmp_path, monkeypatch):
    real = cv2.VideoCapture
    monkeypatch.setattr(
        cv2, "VideoCapture", lambda source, *rest: Camera() if source == 0 else real(source, *rest)
    )
    monkeypatch.chdir(shutil.copytree(belongings, tmp_path / "desk"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("sanlite.cli.doctor.TIMED_SECONDS", 0.01)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "```" in (ROOT / page).read_text("utf-8")])
def test_the_examples_run(page, desk):
    follow(page, {""})


def pages_with(wanted):
    return [page for page in PAGES if re.search(rf"```\w+ {wanted}\n", (ROOT / page).read_text("utf-8"))]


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
        ("```sh data\nsanlite track 0 \\\n  --no-such-flag\n```", click.NoSuchOption),
        ("```text\nsanlite demo\n```", AssertionError),
        ("```\nsanlite demo\n```", AssertionError),
        ("```sh skip\nsanlite demo\n```", AssertionError),
        ("```sh\npython -m benchmarks.accuracy\n```", AssertionError),
        ("```sh\npip install '.[no-such-extra]'\n```", AssertionError),
        ('```sh\nsanlite predict photo.jpg --out a.jsonl\n```\n```json\n{"image": 0}\n```', AssertionError),
    ],
)
def test_a_wrong_example_is_caught(example, error, desk, tmp_path):
    (tmp_path / "page.md").write_text(example)
    with pytest.raises(error):
        follow(tmp_path / "page.md", {""})


def prose(path):
    return FENCE.sub("", path.read_text(encoding="utf-8"))


def test_the_manual_names_every_option_and_no_other():
    pages = [page for page in PAGES if page != "docs/benchmarks.md"]
    named = {flag for page in pages for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", prose(ROOT / page))}
    real = {"--help"}
    for name in main.list_commands(click.Context(main)):
        for option in command_named(name).params:
            if isinstance(option, click.Option):
                spellings = {*option.opts, *option.secondary_opts}
                assert spellings & named, f"sanlite {name} {option.opts[0]}"
                real |= spellings
    # Those of pip, PyInstaller, torchrun and trtexec.
    assert named - real <= {
        "--no-deps",
        "--collect-all",
        "--exclude-module",
        "--nproc-per-node",
        "--loadEngine",
    }


def test_the_manual_names_all_that_the_package_exports():
    words = {word for page in MANUAL for word in re.findall(r"\w+", (ROOT / page).read_text("utf-8"))}
    assert not set(sanlite.__all__) - words


@pytest.mark.parametrize("page", PAGES + OTHERS)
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
