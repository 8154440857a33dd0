"""The programs of export/, built and run as their READMEs say. `.ci/install-runtimes` gets their tools."""

import functools
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from sanlite.export.folder import export_folder
from tests.conftest import ROOT, need

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "export"
STANDIN = Path(__file__).parent / "standin"


@pytest.fixture(scope="module")
def desk(tmp_path_factory, portrait):
    """The exported files, a faceless photo, and one of two faces that a phone stored on its side."""
    folder = tmp_path_factory.mktemp("examples")
    export_folder("san-tiny", folder / "onnx", ["fp32", "int8"])
    export_folder("san-tiny", folder / "fixed", ["fp32"], target="tensorrt", frame=(800, 600), max_faces=3)
    pair = np.hstack([portrait[:300, 60:380], portrait[:300, 380:60:-1]])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pair[..., ::-1])).save(folder / "two.jpg", exif=exif, quality=95)
    cv2.imwrite(str(folder / "none.png"), portrait[300:])
    (folder / "broken.jpg").write_text("no picture")
    return folder


def assert_near(points, expected, pixels=0.6):
    assert len(points) == len(expected)
    points, expected = (one[one[:, 0, 0].argsort()] for one in (np.asarray(points), expected))
    assert abs(points - expected).mean() < pixels


def check_program(command, desk, tiny, parse):
    def run(photo):
        return subprocess.run([*command, desk / photo], capture_output=True, text=True)

    two, none, broken = map(run, ("two.jpg", "none.png", "broken.jpg"))
    assert two.returncode == none.returncode == 0, two.stderr + none.stderr
    assert len(parse(two.stdout)) == 2 and len(parse(none.stdout)) == 0
    assert_near(parse(two.stdout), tiny.predict(desk / "two.jpg").points)
    assert broken.returncode == 1 and "cannot read the photo" in broken.stderr


def test_python(desk, tiny):
    command = [sys.executable, EXAMPLES / "python/points.py", desk / "onnx/pipeline.fp32.onnx"]
    check_program(command, desk, tiny, json.loads)


def printed_points(text):
    rows = np.array(text.split(), float).reshape(-1, 68, 4)
    assert (np.arange(len(rows)) == rows[..., 0].T).all() and (
        (rows[..., 3] >= 0) & (rows[..., 3] <= 1)
    ).all()
    return rows[..., 1:3]


def compiled(name, folder, *flags):
    ort = Path(os.environ.get("SANLITE_ORT", "unset"))
    header = next(ort.rglob("onnxruntime_cxx_api.h"), None)
    need(header, "set SANLITE_ORT to an unpacked ONNX Runtime release")
    need(Path("/usr/include/opencv4/opencv2/videoio.hpp").exists(), "no OpenCV headers")
    subprocess.run(
        [
            *(
                "g++",
                "-std=c++17",
                "-Wall",
                "-Werror",
                EXAMPLES / f"cpp/{name}.cpp",
                "-o",
                folder / name,
                *flags,
            ),
            *("-isystem/usr/include/opencv4", "-lopencv_core", "-lopencv_imgproc", "-lopencv_imgcodecs"),
            *(["-lopencv_videoio"] if name.startswith("follow") else []),
            *(f"-isystem{header.parent}", f"-L{ort}/lib", f"-Wl,-rpath,{ort}/lib", "-lonnxruntime"),
        ],
        check=True,
    )
    return folder / name


def test_cpp_with_onnx_runtime(desk, tiny):
    check_program(
        [compiled("points_onnx", desk), desk / "onnx/pipeline.int8.onnx"], desk, tiny, printed_points
    )


def test_cpp_with_a_stand_in_for_tensorrt(desk, tiny):
    """This checks the program's own steps, and nothing about TensorRT."""
    program = compiled("points_engine", desk, f"-I{STANDIN}")
    check_program([program, desk / "fixed/pipeline.fp32.onnx"], desk, tiny, printed_points)
    other = subprocess.run([program, desk / "fixed/finder.fp32.onnx", desk / "two.jpg"], capture_output=True)
    assert other.returncode == 1 and b"sanlite build --frame" in other.stderr


@pytest.mark.parametrize(
    ("name", "files"), [("follow_onnx", "onnx/{}.int8"), ("follow_engine", "fixed/{}.fp32")]
)
def test_cpp_follows_a_face_and_draws_it(desk, tmp_path, tiny, portrait, name, files):
    """The face ends on its side, where the finder cannot see it. The engine's TensorRT is a stand-in."""
    moves = [cv2.getRotationMatrix2D((225, 130), 15 * step, 1) for step in range(8)]
    writer = cv2.VideoWriter(str(tmp_path / "in.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (400, 300))
    for frame in (portrait[212:, :400], *(cv2.warpAffine(portrait, move, (400, 300)) for move in moves)):
        writer.write(frame)
    writer.release()
    models = [desk / f"{files.format(part)}.onnx" for part in ("pipeline", "follow")]
    command = [compiled(name, desk, f"-I{STANDIN}"), *models, tmp_path / "in.avi", tmp_path / "out.mp4"]
    rows = np.array(subprocess.check_output(command).split(), float).reshape(-1, 68, 4)
    truth = np.concatenate([cv2.transform(tiny.predict(portrait).points, move) for move in moves])
    assert rows[:, 0, 0].tolist() == [*range(1, 9)] and abs(rows[..., 2:] - truth).mean((1, 2)).max() < 1
    video = cv2.VideoCapture(str(tmp_path / "out.mp4"))
    drawn = [video.read()[1] for _ in range(9)][-1].astype(int)
    x, y = ((rows[-1, :16, 2:] + rows[-1, 1:17, 2:]) / 2).astype(int).T  # between the jaw's points
    green = drawn[..., 1] - drawn[..., 2]  # a thin line passes between the four pixels round a place
    assert (np.max([green[y + j, x + i] for i in (0, 1) for j in (0, 1)], axis=0) > 40).all()
    again = subprocess.run(command, capture_output=True)
    assert again.returncode == 1 and b"exists" in again.stderr


@pytest.fixture(scope="module")
def site(desk):
    need((EXAMPLES / "web/node_modules").is_dir(), "run `npm install` in export/web")
    for path in (EXAMPLES / "web").iterdir():
        if not (desk / path.name).exists():
            (desk / path.name).symlink_to(path)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=desk)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser(desk, portrait):
    """Its camera shows the portrait."""
    need(shutil.which("chromium"), "no chromium on PATH")
    sync_api = pytest.importorskip("playwright.sync_api")
    (desk / "camera.mjpeg").write_bytes(cv2.imencode(".jpg", portrait[:384])[1].tobytes() * 2)
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={desk}/camera.mjpeg"]
    flags += ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


def wait_for(page, text):
    page.get_by_role("status").filter(has_text=text).wait_for()


def assert_drawn(page, points, tolerance=60):
    colours = page.evaluate(
        """points => points.map(([x, y]) =>
            Array.from(document.querySelector("canvas").getContext("2d").getImageData(x, y, 1, 1).data))""",
        points.reshape(-1, 2).round().tolist(),
    )
    assert (abs(np.array(colours) - [0, 255, 128, 255]).max(1) < tolerance).mean() > 0.9


def test_the_page_draws_on_photos_and_on_the_camera(site, browser, desk, tiny, portrait):
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(site)
    wait_for(page, "Ready")
    page.get_by_label("Photo").set_input_files(desk / "two.jpg")
    wait_for(page, "2 faces")
    points = tiny.predict(desk / "two.jpg").points
    assert_drawn(page, points)
    assert_drawn(page, (points[:, :16] + points[:, 1:17]) / 2, 150)  # the jaw's contour
    for photo, text in (("broken.jpg", "Cannot use broken.jpg"), ("none.png", "0 faces")):
        page.get_by_label("Photo").set_input_files(desk / photo)
        wait_for(page, text)

    page.get_by_text("Start the camera").click()
    wait_for(page, "Cannot use the camera")
    page.context.grant_permissions(["camera"])
    page.get_by_text("Start the camera").click()
    wait_for(page, "1 face in")
    page.get_by_text("Stop the camera").click()
    page.get_by_text("Start the camera").wait_for()
    assert_drawn(page, tiny.predict(portrait[:384]).points)
    assert not errors


def test_the_pages_tracker_follows_a_face_with_one_search(site, browser, portrait_path, desk, tiny, portrait):
    shutil.copy(portrait_path, desk / "portrait.jpg")
    page = browser.new_page()
    page.goto(site + "package.json")
    searches, points = page.evaluate(
        """async () => {
            const { loadDetector, loadTracker } = await import("/landmarks.js");
            const detect = await loadDetector("/onnx/pipeline.int8.onnx");
            let searches = 0, faces;
            const counted = (pixels) => (searches++, detect(pixels));
            const track = await loadTracker("/onnx/follow.int8.onnx", counted);
            const photo = await createImageBitmap(await (await fetch("/portrait.jpg")).blob());
            const context = new OffscreenCanvas(512, 512).getContext("2d");
            for (let step = 0; step <= 5; step++) {
                context.drawImage(photo, 10 * step, 0);
                faces = await track(context.getImageData(0, 0, 512, 512));
            }
            return [searches, faces.map((face) => face.points)];
        }"""
    )
    assert searches == 1
    assert_near(points, tiny.predict(portrait).points + np.array([50, 0]))


def test_the_page_says_when_its_model_is_missing(site, browser):
    page = browser.new_page()
    page.route("**/*.onnx", lambda route: route.fulfill(status=404))
    page.goto(site)
    wait_for(page, "Cannot load onnx/pipeline.fp32.onnx")
    assert page.get_by_label("Photo").is_disabled()
