"""Fast facial landmarks: `Detector().predict("photo.jpg").points`."""

from typing import TYPE_CHECKING, Any

from sanlite.analysis.alignment import align
from sanlite.analysis.camera import camera_matrix, head_transform
from sanlite.analysis.draw import draw
from sanlite.analysis.events import Event, Events
from sanlite.analysis.expressions import expressions, gaze, points_3d
from sanlite.analysis.measures import eye_openness, five_points, mouth_openness, regions
from sanlite.analysis.pose import head_pose
from sanlite.analysis.readings import Readings, readings
from sanlite.analysis.values import to_dicts, to_json, to_pandas
from sanlite.detector import Detector
from sanlite.errors import BackendError, BundleError, InputError, SanliteError
from sanlite.faces import Faces
from sanlite.tracking.tracker import Tracker
from sanlite.tracking.video import VideoReader

if TYPE_CHECKING:
    from sanlite.agents.paths import draw_paths

__version__ = "0.3.0"
__all__ = [
    "BackendError",
    "BundleError",
    "Detector",
    "Event",
    "Events",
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
    "expressions",
    "eye_openness",
    "five_points",
    "gaze",
    "head_pose",
    "head_transform",
    "mouth_openness",
    "points_3d",
    "readings",
    "regions",
    "to_dicts",
    "to_json",
    "to_pandas",
]


def __getattr__(name: str) -> Any:
    if name != "draw_paths":
        raise AttributeError(f"module 'sanlite' has no attribute {name!r}")
    from sanlite.agents.paths import draw_paths  # only those who use the agents load them

    return draw_paths
