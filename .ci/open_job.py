"""A company's app: the open wheel with only numpy, OpenCV and Pillow, installed or frozen by PyInstaller."""

from importlib.util import find_spec
from pathlib import Path

import sanlite
from sanlite.assets import PORTRAIT

NOSE_TIP = (224, 126)

assert not [name for name in ("av", "click", "onnxruntime", "pillow_heif", "tqdm") if find_spec(name)]
package = Path(sanlite.__file__).parent
assert {path.parent.name for path in package.rglob("model.json")} == {"san-open", "finder-open"}
assert list(package.parent.glob("sanlite-*+open.dist-info/licenses/LICENSE-APACHE"))

detector = sanlite.Detector()
assert "'san-open'" in repr(detector), detector
faces = detector.predict(PORTRAIT)
assert faces.points.shape == (1, 68, 2) and abs(faces.points[0, 30] - NOSE_TIP).max() < 8
assert abs(sanlite.head_pose(faces)).max() < 30 and abs(sanlite.gaze(faces)).max() < 30

try:
    list(sanlite.VideoReader(PORTRAIT))
except sanlite.BackendError as error:
    assert 'pip install "av>=' in str(error), error
else:
    raise AssertionError("video opened without PyAV")
