"""The paper's Algorithm 1, for all agents of all faces in step, on any runtime."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sanlite.agents.layout import ROLES, Layout, network_name
from sanlite.agents.observation import FINE, WIDE, Pyramid
from sanlite.agents.schedule import HOPS, STAGES, Schedule
from sanlite.errors import BundleError
from sanlite.model.bundle import META, Bundle

# A network takes named inputs and gives its outputs, both in the order of `sanlite.agents.nets`.
ArrayNetwork = Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]]
OpenNetwork = Callable[[str], ArrayNetwork]  # by its name

_ANGLES = np.arange(8) * np.pi / 4
DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)  # from east, clockwise on screen
_MOVES = np.rint(HOPS[:, None, None] * DIRECTIONS).astype(np.intp)


class Agents(NamedTuple):
    """A batch of agents, all on cores or all on sub-landmarks, sorted by group."""

    face: np.ndarray
    landmark: np.ndarray
    core_point: np.ndarray | None = None  # where each one's core was found

    def take(self, index: np.ndarray) -> "Agents":
        core_point = None if self.core_point is None else self.core_point[index]
        return Agents(self.face[index], self.landmark[index], core_point)


class Observation(NamedTuple):
    """What the networks make of one observation for each agent."""

    feat: np.ndarray
    feat_distance: np.ndarray
    coord: np.ndarray
    coord_distance: np.ndarray
    offset: np.ndarray  # from the agent to where it takes its landmark to be


class SearchResult(NamedTuple):
    """Results in crop pixels. The leading axes are (faces, landmarks)."""

    points: np.ndarray  # (..., 2)
    distance: np.ndarray  # D of the observation that gave the point
    visits: np.ndarray  # (..., stage, t, 2) where each observation was made; NaN after a stage's last

    @property
    def steps(self) -> np.ndarray:
        """How many observations each agent made."""
        return np.isfinite(self.visits[..., 0]).sum(axis=(-2, -1))


class Search:
    """Runs agents. It keeps nothing between calls, so threads can share it."""

    def __init__(self, layout: Layout, schedule: Schedule, networks: dict[str, ArrayNetwork]) -> None:
        self.layout, self.schedule, self.networks = layout, schedule, networks
        self._rows = {role: layout.rows(role) for role in ROLES}

    def run(self, pyramid: Pyramid, landmarks: Sequence[int] | None = None) -> SearchResult:
        """Find `landmarks` (default: all) on each face. No agents run but theirs and their cores'."""
        layout, faces = self.layout, pyramid.faces
        wanted = np.arange(layout.count) if landmarks is None else np.asarray(landmarks, np.intp)
        shape = (faces, layout.count)
        found = SearchResult(
            np.empty((*shape, 2), np.float32),
            np.empty(shape, np.float32),
            np.empty((*shape, STAGES, self.schedule.t_max + 1, 2), np.float32),
        )
        for agents in self.waves(found.points, wanted):
            for whole, part in zip(found, self.find(pyramid, agents), strict=True):
                whole[agents.face, agents.landmark] = part
        return SearchResult(*(whole[:, wanted] for whole in found))

    def waves(self, points: np.ndarray, wanted: np.ndarray) -> Iterator[Agents]:
        """The cores' agents, then the others', who start from their cores' latest (N, K, 2) `points`."""
        yield self.agents(len(points), self.layout.core[wanted])
        if len(subs := wanted[~self.layout.is_core[wanted]]):
            yield self.agents(len(points), subs, points)

    def agents(self, faces: int, landmarks: np.ndarray, points: np.ndarray | None = None) -> Agents:
        """One for each face and landmark: cores, or sub-landmarks whose cores are in (N, K, 2) `points`."""
        landmarks = np.unique(landmarks)
        landmark = landmarks[np.argsort(self.layout.group[landmarks], kind="stable")].repeat(faces)
        face = np.arange(len(landmark)) % faces
        return Agents(face, landmark, None if points is None else points[face, self.layout.core[landmark]])

    def observe(self, pyramid: Pyramid, agents: Agents, position: np.ndarray) -> Observation:
        """Observe at whole-pixel positions, with one call of each network that has an agent to serve."""
        role = "coord" if agents.core_point is None else "relcoord"
        parts = []
        for group, part in self._by_group(agents.landmark):
            landmark = agents.landmark[part]
            patches = pyramid.observe(agents.face[part], position[part])
            inputs = {"patches": patches[:, WIDE], "landmark": self._rows[role][landmark]}
            if agents.core_point is not None:
                inputs["from_core"] = (position[part] - agents.core_point[part]).astype(np.float32)
            feat = self.networks[network_name("feat", group)]
            outputs = feat({"patches": patches[:, FINE], "landmark": self._rows["feat"][landmark]})
            parts.append((*outputs, *self.networks[network_name(role, group)](inputs)))
        return Observation(*map(np.concatenate, zip(*parts, strict=True)))

    def find(self, pyramid: Pyramid, agents: Agents) -> SearchResult:
        """Both stages: from the mean shape, moved with the core, and then from that answer."""
        shape = self.layout.mean_shape
        points = shape[agents.landmark]
        if agents.core_point is not None:
            points = points + agents.core_point - shape[self.layout.core[agents.landmark]]
        visits = []
        for stage in range(STAGES):
            points, distance, visited = self._stage(pyramid, agents, points, stage)
            visits.append(visited)
        return SearchResult(points, distance, np.stack(visits, axis=1))

    def _stage(self, pyramid: Pyramid, agents: Agents, start: np.ndarray, stage: int) -> SearchResult:
        count, length = len(start), self.schedule.t_max + 1
        visits = np.full((count, length, 2), np.nan, np.float32)
        # The search history. It keeps both distances, so an old visit can be judged under a later balance.
        offsets = np.empty((count, length, 2), np.float32)
        feat_distances, coord_distances = np.empty((2, count, length), np.float32)
        chosen, distance = np.empty(count, np.intp), np.empty(count, np.float32)

        active, position = np.arange(count), np.rint(start).astype(np.intp)
        for t in range(length):
            position = np.minimum(np.maximum(position, 0), pyramid.size - 1)
            seen = self.observe(pyramid, agents, position)
            visits[active, t], offsets[active, t] = position, seen.offset
            feat_distances[active, t], coord_distances[active, t] = seen.feat_distance, seen.coord_distance

            # The delayed decision: the best visit so far stands once the threshold admits it, or time is up.
            balance = self.schedule.balances[stage, t, agents.landmark, None]
            history = (
                balance * feat_distances[active, : t + 1] + (1 - balance) * coord_distances[active, : t + 1]
            )
            best = history.min(axis=1)
            chosen[active], distance[active] = history.argmin(axis=1), best
            going = np.flatnonzero(best >= self.schedule.thresholds[stage, t, agents.landmark])
            if t == length - 1 or not len(going):
                break

            active, agents = active[going], agents.take(going)
            hop = (history[going, t, None] > self.schedule.hop_edges[agents.landmark]).sum(axis=1)
            direction = self._direction(agents.landmark, seen.feat[going], seen.coord[going])
            position = position[going] + _MOVES[hop, direction]
        everyone = np.arange(count)
        return SearchResult(visits[everyone, chosen] + offsets[everyone, chosen], distance, visits)

    def _direction(self, landmark: np.ndarray, feat: np.ndarray, coord: np.ndarray) -> np.ndarray:
        direction = np.empty(len(landmark), np.intp)
        rows = self._rows["policy"][landmark]
        for group, part in self._by_group(landmark):
            inputs = {"feat": feat[part], "coord": coord[part], "landmark": rows[part]}
            direction[part] = self.networks[network_name("policy", group)](inputs)[0].argmax(axis=1)
        return direction

    def _by_group(self, landmark: np.ndarray) -> list[tuple[int, slice]]:
        ends = np.bincount(self.layout.group[landmark]).cumsum().tolist()
        spans = enumerate(zip([0, *ends], ends, strict=False))
        return [(group, slice(first, end)) for group, (first, end) in spans if end > first]


def open_search(bundle: Bundle, open_network: OpenNetwork) -> Search:
    """A bundle's search, on the networks that `open_network` gives by name."""
    try:
        layout, schedule = Layout(bundle.architecture), Schedule.from_meta(bundle.meta["search"])
        count = bundle.landmarks.scheme.count
        shapes = {schedule.thresholds.shape, schedule.balances.shape}
        if shapes != {(STAGES, schedule.t_max + 1, count)} or schedule.t_max < 0 or layout.count != count:
            raise ValueError("its tables differ in length")
        if schedule.hop_edges.shape != (count, len(HOPS) - 1):
            raise ValueError(f"hop_edges needs {len(HOPS) - 1} values for each landmark")
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise BundleError(f"{bundle.folder / META}: damaged architecture or search ({error!r})") from error
    return Search(layout, schedule, {name: open_network(name) for name in layout.names()})
