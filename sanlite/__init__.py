"""Fast facial landmarks: `Detector().predict("photo.jpg").points`."""

from sanlite.agents.paths import draw_paths
from sanlite.analysis.alignment import align
from sanlite.analysis.camera import camera_matrix, head_transform
from sanlite.analysis.draw import draw
from sanlite.analysis.measures import eye_openness, five_points, mouth_openness, regions
from sanlite.analysis.pose import head_pose
from sanlite.analysis.readings import Readings, readings
from sanlite.detector import Detector
from sanlite.errors import BackendError, BundleError, InputError, SanliteError
from sanlite.faces import Faces
from sanlite.tracking.tracker import Tracker
from sanlite.tracking.video import VideoReader

__version__ = "0.2.0"
__all__ = [
    "BackendError",
    "BundleError",
    "Detector",
    "Faces",
    "InputError",
    "Readings",
    "SanliteError",
    "Tracker",
    "VideoReader",
    "align",
    "camera_matrix",
    "draw",
    "draw_paths",
    "eye_openness",
    "five_points",
    "head_pose",
    "head_transform",
    "mouth_openness",
    "readings",
    "regions",
]
