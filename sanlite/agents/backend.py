"""The agents as a backend. The search runs on the host, whichever runtime runs its networks."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from sanlite import geometry
from sanlite.agents.observation import Pyramid
from sanlite.agents.search import ArrayNetwork, OpenNetwork, open_search
from sanlite.backends.base import Located
from sanlite.backends.fork import ForkGuard
from sanlite.backends.host import HostBackend
from sanlite.backends.shutdown import finished_before_exit
from sanlite.image import Frame
from sanlite.model.bundle import Bundle

_HALF_SCORE = 4.0  # the distance to the prior that scores one half


class AgentsBackend(HostBackend):
    """`runtime` is the name, device and precision of the networks, which take and give host arrays."""

    one_pass = True
    paths: list[np.ndarray] | None = None  # if a list, it gets each crop's (K, T, 2) agent positions

    def __init__(
        self, bundle: Bundle, runtime: Sequence[str], finder: ArrayNetwork, open_network: OpenNetwork
    ) -> None:
        super().__init__(bundle)
        self.name, self.device, self.precision = runtime
        self._finder, self._process = finder, ForkGuard()
        self.search = open_search(bundle, open_network)
        self.resources = ExitStack()  # what the networks hold on a GPU

    def run_finder(self, frames: np.ndarray) -> np.ndarray:
        self._check_process()
        return self._finder({"frames": frames})[0]

    def run_landmarks(
        self, crops: np.ndarray, landmarks: Sequence[int] | None = None
    ) -> Sequence[np.ndarray]:
        self._check_process()
        found = self.search.run(Pyramid(crops), landmarks)
        if self.paths is not None:
            visits = found.visits.reshape(*found.distance.shape, -1, 2)
            self.paths.extend(np.concatenate([visits, found.points[:, :, None]], axis=2))
        # Agents have no opinion on whether this is a face: the logit is even odds.
        return found.points, 1 / (1 + found.distance / _HALF_SCORE), np.zeros(len(crops), np.float32)

    @finished_before_exit
    def locate(
        self, frames: Sequence[Frame], affines: np.ndarray, landmarks: Sequence[int] | None = None
    ) -> Located:
        if len(frames) > self.max_batch:
            return super().locate(frames, affines, landmarks)  # it comes back here with each part
        points, scores, face_logit = self.run_landmarks(self.crops(frames, affines), landmarks)
        return Located(geometry.apply(affines, points), scores, face_logit)

    def _check_process(self) -> None:
        if self.device != "cpu":
            self._process.check_gpu()

    def close(self) -> None:
        if not self._process.forked():  # a forked child has no use of its parent's GPU
            self.resources.close()
        self.search.networks.clear()
        self._finder = lambda inputs: ()
