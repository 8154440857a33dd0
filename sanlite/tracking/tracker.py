"""Faces through video: each is followed from its last points, and the finder runs only now and then."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from numbers import Real
from typing import Any

import numpy as np

from sanlite.backends.shutdown import finished_before_exit
from sanlite.detector import Detector
from sanlite.errors import InputError
from sanlite.faces import Faces
from sanlite.geometry import Box, RotatedBox, as_complex, tight_boxes
from sanlite.image import Frame, load_image
from sanlite.pipeline.constants import CONSTANTS
from sanlite.pipeline.pipeline import Candidate, FrameCandidates, sigmoid
from sanlite.tracking.cuts import Cuts
from sanlite.tracking.region import check_region, clip_region, holds, with_margin
from sanlite.tracking.smoothing import parts_of
from sanlite.tracking.tracks import Track, distance, same_faces, size_of, widened, within_reach

KEEP = ("first", "largest")

_USUAL_STEP = 1 / 30
_LONGEST_STEP = 1e6  # seconds; a wilder one would leave the clock too coarse to tick
_RETRY = 0.1  # seconds between finder runs while a face is missing
_LOOK_EVERY = 0.11  # seconds between notes of how a face looks
_MOST_FAR = 12  # distant pairs of a new and a lost face that are tested for a pan; a crowd has thousands

# A followed face needs no finder, which a passing hand would fool. If it fails these, it is searched for.
_KEEP = 0.7  # the landmark network's face probability, below which a track ends at once
_SURE = 0.99  # from here a track needs no word from the finder, which cannot see a face on its side
_OUTSIDE = 0.25  # of a face's size: how far its centre may leave the frame or the region
_MAX_UNCONFIRMED = 2  # finder runs
_KEEP_SCORE = 0.6  # of the mean score when the finder last agreed: below it, an unsure face is a tangle

# With keep="largest". Two faces whose sizes differ by less never change places.
_CLEARLY_LARGER = 1.25
_MAYBE_LARGER = 0.9  # by the finder's rough size: a smaller candidate is not worth a landmark pass


class Tracker:
    """Follows the faces of one video, and gives each an id. Several Trackers may share a Detector.

    Args:
        smooth: Steady the points. Their mean distance from the raw ones stays under 2.5% of the eye distance.
        find_every: Seconds between searches for new faces. A loss or a cut starts a search at once.
        remember: Seconds for which a lost face gets its id back, if it returns near where it was.
        keep: Which faces stay when there are more than the Detector's `max_faces`. With "first", a face keeps
            its place until it is lost, once it has been seen clearly or for a second. With "largest", one
            that is a quarter larger takes it.
        region: x0, y0, x1, y1 in pixels. Only faces whose centre is inside are followed.
    """

    def __init__(
        self,
        detector: Detector,
        smooth: bool = True,
        find_every: float = 0.5,
        remember: float = 2.0,
        keep: str = "first",
        region: Sequence[float] | None = None,
    ) -> None:
        if not isinstance(detector, Detector):
            raise InputError(f"detector is a {type(detector).__name__}; expected a sanlite.Detector")
        for name, value in (("find_every", find_every), ("remember", remember)):
            if not (isinstance(value, Real) and value >= 0):
                raise InputError(f"{name} is {value!r}; expected seconds, 0 or more")
        if keep not in KEEP:
            raise InputError(f"keep is {keep!r}; expected 'first' or 'largest'")
        self._detector = detector
        self._find_every, self._remember = find_every, remember
        model = detector.pipeline.model
        self._scheme, self._outputs, self._has_head = model.scheme, model.outputs, model.rejection is not None
        self._parts = parts_of(model) if smooth else None
        wanted = detector.pipeline.min_confidence
        self._least_confidence = _KEEP if wanted is None else min(wanted, _KEEP)
        self._most = detector.max_faces or sys.maxsize
        self._by_size = keep == "largest" and detector.max_faces is not None
        self._region = None if region is None else check_region(region)

        self._cuts = Cuts(detector)
        self._tracks: list[Track] = []
        self._lost: list[Track] = []
        self._cropped: list[RotatedBox] = []  # the placements of the last pass, and their affines
        self._affines = np.empty((0, 2, 3), np.float32)
        self._next_id = 0
        self._shape = (0, 0)
        self._bounds: Box = (0, 0, 0, 0)  # of the frame, or of the region's part in it
        # Our own clock only runs forwards, whatever the timestamps do.
        self._timestamp, self._clock, self._last_find = math.inf, 0.0, -math.inf

    @finished_before_exit
    def update(self, frame: Any, timestamp: float | None = None, channels: str = "bgr") -> Faces:
        """The faces of the next frame, most confident first, with `ids`. A box just holds its points.

        Args:
            frame: What `Detector.predict` takes.
            timestamp: The frame's time in seconds. Without it, frames are a thirtieth of a second apart.
            channels: The layout of an array or tensor, as for `Detector.predict`.
        """
        frame = load_image(frame, channels)
        self._tick(timestamp)
        if frame.shape[:2] != self._shape:
            self._resize(frame.shape[0], frame.shape[1])

        before, abrupt = len(self._tracks), self._cuts.is_abrupt(frame)
        if before:
            self._follow(frame)
        if abrupt:
            self._check_for_cut(frame)
        if len(self._tracks) < before or self._find_is_due():
            self._find(frame)
        for track in self._tracks:
            if self._clock - track.looked > _LOOK_EVERY:
                track.look, track.looked = self._cuts.look(frame, track.placement), self._clock
        return self._faces()

    def reset(self) -> None:
        """Forget every face, as at a cut. The next frame is searched, and its faces get new ids."""
        self._tracks, self._lost = [], []

    def _tick(self, timestamp: float | None) -> None:
        step = 0.0
        if timestamp is not None:
            if not ((type(timestamp) is float or isinstance(timestamp, Real)) and math.isfinite(timestamp)):
                raise InputError(f"timestamp is {timestamp!r}; expected a finite number of seconds")
            step, self._timestamp = float(timestamp) - self._timestamp, float(timestamp)
        self._clock += min(step, _LONGEST_STEP) if step > 1e-6 else _USUAL_STEP
        if self._lost:
            self._lost = [track for track in self._lost if self._clock - track.seen <= self._remember]

    def _resize(self, height: int, width: int) -> None:
        if self._shape != (0, 0):
            across, down = width / self._shape[1], height / self._shape[0]
            for track in self._tracks + self._lost:
                track.rescale(across, down)
            if self._region:
                x0, y0, x1, y1 = self._region
                self._region = x0 * across, y0 * down, x1 * across, y1 * down
        self._bounds = clip_region(self._region or (0, 0, width, height), height, width)
        self._cuts.resize(height, width)
        self._shape, self._last_find = (height, width), -math.inf

    def _follow(self, frame: Frame) -> None:
        """Bring the tracks up to this frame, and lose those that no longer have a face of their own."""
        tracks = self._tracks
        for track in tracks:
            if track.velocity:
                track.advance()
        self._locate(frame, tracks)
        jumped = strayed = list(filter(Track.has_strayed, tracks))
        passes = 1
        while jumped and (jumped := self._recentre(jumped)) and passes < CONSTANTS.max_passes:
            self._locate(frame, jumped)  # the last pass only showed roughly where these went
            passes += 1
        lost = list(filterfalse(self._is_face, tracks))
        if strayed and len(tracks) > 1:
            # Where two meet on one face, it belongs to the one that moved less to get there.
            tracks.sort(key=lambda track: distance(track.previous, track.placement))
            placements = [track.placement for track in tracks]
            for later, earlier in same_faces(placements, placements):
                if earlier < later and tracks[earlier] not in lost and tracks[later] not in lost:
                    lost.append(tracks[later])
        for track in lost:
            self._lose(track)
        for track in tracks:
            track.end_frame(self._clock)

    def _check_for_cut(self, frame: Frame) -> None:
        """After an abrupt change anyone may have come, and an id stays only with the same looks."""
        self._last_find = -math.inf
        for track in list(self._tracks):
            if not self._cuts.is_same(frame, track.placement, track.look):
                self._lose(track)
        for track in self._lost:
            track.before_cut = True

    def _lose(self, track: Track) -> None:
        self._tracks.remove(track)
        self._lost.append(track)

    def _locate(self, frame: Frame, tracks: list[Track]) -> None:
        """One pass of the network, at each track's placement."""
        pipeline, placements = self._detector.pipeline, [track.placement for track in tracks]
        if placements != self._cropped:  # on most frames no crop has moved
            self._cropped, self._affines = placements, pipeline.model.crop.affines(map(widened, placements))
        points, scores, logits = pipeline.locate([frame] * len(tracks), self._affines)
        joined = as_complex(points)
        for row, logit in enumerate(logits.tolist()):
            track = tracks[row]
            track.points, track.scores, track.logit = joined[row], scores[row], logit

    def _recentre(self, tracks: list[Track]) -> list[Track]:
        """Move the placements to the points, and return the tracks whose crop was poor."""
        pipeline, jumped = self._detector.pipeline, []
        # `fit` reads the roll from the eyes and chin where it can, and else keeps the one that it is given.
        reads_roll = self._scheme.eyes_and_chin
        given = [track.placement if reads_roll else track.turned() for track in tracks]
        points = np.array([track.points for track in tracks])[..., None].view(np.float32)
        for track, placement in zip(tracks, pipeline.fit(given, points), strict=True):
            poor = pipeline.next_crop(widened(track.placement), placement) is not None
            # A poor crop's points are too rough to rest on, so the next ones move the placement again.
            track.placement, track.anchor = placement, None if poor else track.points
            if poor:
                jumped.append(track)
        return jumped

    def _is_face(self, track: Track) -> bool:
        if not holds(self._bounds, track.placement, _OUTSIDE):
            return False
        if self._has_head:
            track.confidence = sigmoid(track.logit)
            if track.confidence < self._least_confidence:
                return False
        return self._is_sure(track) or track.scores.mean() >= _KEEP_SCORE * track.usual_score

    def _is_sure(self, track: Track) -> bool:
        return self._has_head and track.confidence >= _SURE

    def _find_is_due(self) -> bool:
        if not self._tracks:
            return True
        full = len(self._tracks) >= self._most
        missing = self._has_stopgap() if full else self._lost
        wait = min(_RETRY, self._find_every) if missing else self._find_every
        if self._clock - self._last_find < wait - 1e-6:
            return False
        return bool(self._by_size or missing or not (full and all(map(self._is_sure, self._tracks))))

    def _has_stopgap(self) -> bool:
        """Whether a new, unclear face holds a place that a clear one would take."""
        return not (self._by_size or all(track.proven for track in self._tracks))

    def _find(self, frame: Frame) -> None:
        """Run the finder: to confirm the tracks, and to start one on each other face."""
        self._last_find = self._clock
        part = self._region and with_margin(self._bounds, *self._shape)
        candidates = self._detector.pipeline.find(frame, part=part)
        if self._tracks:
            candidates = self._confirm(candidates)
        if len(self._tracks) >= self._most and not self._has_stopgap():
            least = _MAYBE_LARGER * min(map(_size, self._tracks)) if self._by_size else math.inf
            candidates = [one for one in candidates if size_of(one.placement) > least]
        if candidates:
            self._start(FrameCandidates(frame, candidates, False))

    def _confirm(self, candidates: list[Candidate]) -> list[Candidate]:
        """Lose the doubtful tracks that the finder keeps missing, and return the candidates on no track."""
        tracks = list(self._tracks)
        best_logit: dict[int, float] = {}
        pairs = same_faces([one.placement for one in candidates], [track.placement for track in tracks])
        for candidate, row in pairs:
            best_logit[row] = max(candidates[candidate].logit, best_logit.get(row, -math.inf))
        for row, track in enumerate(tracks):
            track.unconfirmed = 0 if row in best_logit or self._is_sure(track) else track.unconfirmed + 1
            if track.unconfirmed >= _MAX_UNCONFIRMED:
                self._lose(track)
            elif row in best_logit:
                track.usual_score = float(track.scores.mean())
                track.confidence = track.confidence if self._has_head else sigmoid(best_logit[row])

        followed = {candidate for candidate, _ in pairs}
        return [one for index, one in enumerate(candidates) if index not in followed]

    def _start(self, image: FrameCandidates) -> None:
        """Start a track on each face that `predict` would give, unless its points lead to a followed one."""
        pipeline = self._detector.pipeline
        if self._by_size or self._region:  # the most confident faces may not be the ones wanted
            pipeline = replace(pipeline, max_faces=None)
        points, scores, (faces,) = pipeline.detect([image])
        joined, born = as_complex(points), []
        for face in faces:
            if not self._region or holds(self._region, face.fitted):
                seen = self._cuts.look(image.frame, face.fitted), self._clock
                born.append(Track(face.fitted, joined[face.row], scores[face.row], face.confidence, *seen))
        if self._tracks:
            pairs = same_faces([new.placement for new in born], [old.placement for old in self._tracks])
            followed = {index for index, _ in pairs}
            born = [track for index, track in enumerate(born) if index not in followed]
        ranked = self._tracks + born
        if self._by_size or len(ranked) > self._most:
            ranked.sort(key=lambda track: -_claim(track) if self._by_size else not track.proven)
        born = [track for track in ranked[: self._most] if track.id < 0]
        displaced = [track for track in ranked[self._most :] if track.id >= 0]
        self._tracks += born
        self._name(image.frame, born)
        for track in displaced:  # only now, or the face that took its place could take its id too
            self._lose(track)

    def _name(self, frame: Frame, born: list[Track]) -> None:
        """Give new tracks the ids of lost ones, the nearest pairs first, or else fresh ids."""
        pairs, far = [(new, old) for new in born for old in self._lost], 0
        for new, old in sorted(pairs, key=lambda pair: distance(pair[0].placement, pair[1].previous)):
            if new.id >= 0 or old not in self._lost:
                continue
            same = within_reach(new.placement, old.previous)
            if old.before_cut and same:
                same = self._cuts.is_same(frame, new.placement, old.look)
            elif old.before_cut and (far := far + 1) <= _MOST_FAR:
                same = self._cuts.has_panned(frame, new.placement, old.look)
            if same:
                new.id, new.proven = old.id, new.proven or old.proven
                self._lost.remove(old)
        for track in born:
            if track.id < 0:
                track.id = self._next_id
                self._next_id += 1

    def _faces(self) -> Faces:
        tracks = self._tracks
        if len(tracks) == 1:  # the usual case, and a view is quicker than stacking a list
            (track,) = tracks
            joined, scores = track.reported(self._parts), track.scores[None]
            confidence, ids = [track.confidence], [track.id]
        else:
            tracks.sort(key=lambda track: -track.confidence)
            joined = np.array([track.reported(self._parts) for track in tracks], np.complex64)
            scores = np.array([track.scores for track in tracks], np.float32).reshape(-1, self._outputs)
            confidence, ids = [track.confidence for track in tracks], [track.id for track in tracks]
        points = joined.view(np.float32).reshape(-1, self._outputs, 2)
        boxes = tight_boxes(points[:, : self._scheme.count])
        return self._detector.pipeline.faces(
            points, scores, boxes, np.array(confidence, np.float32), np.array(ids, np.int64)
        )


def _size(track: Track) -> float:
    return size_of(track.placement)


def _claim(track: Track) -> float:
    """A face's claim to a place, by size. One that already has an id holds its place against its like."""
    return _size(track) * (_CLEARLY_LARGER if track.id >= 0 else 1)
