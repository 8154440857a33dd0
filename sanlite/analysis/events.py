"""Blinks, long closures, yawns and looks away, from the faces of a video as they come."""

from collections import deque
from math import inf, isfinite, isnan, nan
from numbers import Real
from operator import itemgetter
from typing import NamedTuple

from sanlite.analysis.expressions import outputs
from sanlite.analysis.measures import eye_openings
from sanlite.analysis.readings import reading_rows
from sanlite.analysis.readout import readout_of
from sanlite.errors import InputError
from sanlite.faces import Faces

# In seconds.
_SHORTEST = {"eyes_shut": 0.5, "yawn": 1.5, "look_away": 0.7}  # a shorter closure is a blink
_HALF_BLINK = 0.15  # the longest dip that is a blink though no frame shows the eyes shut
_GAP = 0.5  # with no reading for longer, an event ends where it was last seen
_WINDOW = 60.0  # of PERCLOS, and of what is known of a person
_ROUNDING = 1e-6  # so that a closure of exactly half a second is of one kind only
_LATELY = 0.4  # a blink is a fall from the eye's openness over this time

# Each pair is where a state begins and where it ends, so that a reading that hovers is not counted twice.
_SHUT = 0.35, 0.5  # of the resting eye
_DIP = 0.6, 0.75  # of the eye's openness lately
_YAWN = 0.5, 0.35  # mouth openness
_AWAY = 30.0, 22.0  # degrees to either side

_RESTING = 0.2, 0.32  # the resting eye is held in this range, so a long stare or squint does not mislead
_LEAST_DIP = 0.06  # in openness
_OPEN_DIP = 0.09  # the least one that does not shut the eyes
_JITTERS = 4  # and that must also be this many times the eyes' usual jitter
_WINK = 0.8  # an eye that keeps this much of its openness did not blink
_REOPENED = 0.85  # the wider eye alone can end a dip, since the far eye of a turned head reads poorly
_LAUGH = 0.6  # of the smile, from which narrow eyes and a wide mouth are laughter


class Event(NamedTuple):
    """`kind` is "blink", "eyes_shut", "yawn" or "look_away". Times are those of the frames."""

    kind: str
    id: int
    start: float
    end: float


class Events:
    """Follows one video, in one thread. It learns each person's resting eye and usual direction."""

    def __init__(self) -> None:
        self._people: dict[int, _Person] = {}
        self._now = -inf

    def update(self, faces: Faces, seconds: float) -> list[Event]:
        """The events that have ended by this frame. Pass every frame, also those with no face.

        Args:
            faces: From a `Tracker`.
            seconds: The frame's time. If it goes back, as after a seek, everything starts afresh.
        """
        if not (isinstance(seconds, float | Real) and isfinite(seconds)):
            raise InputError(f"seconds is {seconds!r}; expected a finite number")
        seen = _observe(faces)
        ended = self.finish() if seconds < self._now else []
        self._now = now = float(seconds)
        for id_ in seen.keys() - self._people.keys():
            self._people[id_] = _Person(id_, now)
        for id_, person in list(self._people.items()):
            ended += person.update(now, seen.get(id_))
            if now - person.last_seen > _WINDOW:
                del self._people[id_]
        return ended

    def ongoing(self) -> list[Event]:
        """The closures, yawns and looks away that are under way, as far as they have come."""
        return [event for person in self._people.values() for event in person.ongoing()]

    def finish(self) -> list[Event]:
        """At the end of a video: the events that were still under way. Everyone is forgotten."""
        events, self._people, self._now = self.ongoing(), {}, -inf
        return events

    def perclos(self, id: int) -> float:
        """Of the time in the last minute that this person's eyes were seen, the share that they were shut.

        NaN if they were not seen.
        """
        spans = self._people[id].eye_time if id in self._people else ()
        times = [(max(end - max(start, self._now - _WINDOW), 0), shut) for start, end, shut in spans]
        total = sum(time for time, _ in times)
        return sum(time for time, shut in times if shut) / total if total else nan


class _Seen(NamedTuple):
    """A face in one frame. NaN where there is no reading."""

    eyes: list[float]
    mouth: float
    yaw: float  # of the gaze or, without one, of the head
    laughs: bool


_NOTHING = _Seen([nan, nan], nan, nan, False)


def _observe(faces: Faces) -> dict[int, _Seen]:
    rows = reading_rows(faces)
    eye_openings(faces.scheme)  # refuses a model with no eyelids
    if not rows:
        return {}
    if faces.ids is None:
        raise InputError("events need ids to tell people apart; pass the faces from a Tracker")
    gazes, smiles = [nan] * len(rows), [0.0] * len(rows)
    if faces.readout is not None:
        found, names = outputs(faces), readout_of(faces).names
        if faces.pupils is not None:
            gazes = found.gaze[:, 0].tolist()
        if "mouthSmileLeft" in names:
            left, right = names.index("mouthSmileLeft"), names.index("mouthSmileRight")
            smiles = [(row[left] + row[right]) / 2 for row in found.expressions.tolist()]
    return {
        id_: _Seen(eyes, mouth, yaw if isnan(gaze) else gaze, smile > _LAUGH)
        for id_, (yaw, _, _, *eyes, mouth), gaze, smile in zip(
            faces.ids.tolist(), rows, gazes, smiles, strict=True
        )
    }


class _Spell:
    """A stretch of time in which something holds. It outlasts a short gap, which adds nothing to `seen`."""

    def __init__(self, kind: str, id_: int) -> None:
        self.kind, self.id, self.holds = kind, id_, False
        self.start = self.end = self.seen = 0.0
        self._unbroken = False

    def update(self, now: float, holds: bool | None) -> list[Event]:
        """Its event, if one has ended. `holds` is None where there is no reading."""
        ended, lost = [], now - self.end > _GAP
        if self.holds and not lost and holds is not None and self._unbroken:
            self.seen, self.end = self.seen + now - self.end, now
        if self.holds and (lost or holds is False):
            ended, self.holds = self.so_far(), False
        if holds:
            if not self.holds:
                self.holds, self.start, self.seen = True, now, 0.0
            self.end = now
        self._unbroken = holds is not None
        return ended

    def so_far(self) -> list[Event]:
        long_enough = self.holds and self.seen + _ROUNDING >= _SHORTEST[self.kind]
        return [Event(self.kind, self.id, self.start, self.end)] if long_enough else []


class _Average:
    """The mean of what it was shown, fading over `memory` seconds."""

    def __init__(self, memory: float) -> None:
        self.value, self._seconds, self._memory = nan, 0.0, memory

    def add(self, value: float, step: float) -> None:
        if isnan(value):
            return
        self._seconds = min(self._seconds + step, self._memory)
        if isnan(self.value) or step >= self._seconds:
            self.value = value
        else:
            self.value += (value - self.value) * step / self._seconds

    def within(self, least: float, most: float) -> float:
        return min(self.value, most) if self.value > least else least


class _Blinks:
    """Both eyes fall quickly and open again. A squint or a look down comes on slower, or lasts longer."""

    def __init__(self, id_: int) -> None:
        self.id, self._last, self._jitter = id_, -inf, _Average(_WINDOW)
        self._restart()

    def _restart(self) -> None:
        self._lately = _Average(_LATELY), _Average(_LATELY)
        self._start = self._shut_at = nan  # of the dip, if one is under way

    def update(self, now: float, eyes: list[float], shut: bool) -> list[Event]:
        ended, last, self._last = [], self._last, now
        was_shut = not isnan(self._shut_at)
        lasted = now - (self._shut_at if was_shut else self._start)
        if now - last > _GAP or lasted + _ROUNDING >= _SHORTEST["eyes_shut"]:
            self._restart()
        olds = [lately.value for lately in self._lately]
        pairs = [(eye, old) for eye, old in zip(eyes, olds, strict=True) if not isnan(eye + old)]
        level, before = (sum(side) / len(pairs) for side in zip(*pairs, strict=True)) if pairs else (nan, nan)
        wider, wider_before = max(pairs, key=itemgetter(1), default=(nan, nan))
        reopened = level > _DIP[1] * before or wider > _REOPENED * wider_before
        if isnan(self._start):
            clear = before - level > (_LEAST_DIP if shut else max(_OPEN_DIP, _JITTERS * self._jitter.value))
            if clear and level < _DIP[0] * before and all(eye < _WINK * old for eye, old in pairs):
                self._start = now
        elif not shut and (was_shut or reopened):
            if was_shut or last - self._start <= _HALF_BLINK:
                ended = [Event("blink", self.id, self._start, now)]
            self._restart()
            level = nan
        if isnan(self._start):
            step = now - last if now - last <= _GAP else 0.0
            self._jitter.add(abs(level - before), step)
            for eye, lately in zip(eyes, self._lately, strict=True):
                lately.add(eye, step)
        elif shut and isnan(self._shut_at):
            self._shut_at = now
        return ended


class _Person:
    def __init__(self, id_: int, now: float) -> None:
        self.id, self.last_seen, self._now = id_, now, now
        self.eye_time: deque[tuple[float, float, bool]] = deque()  # start, end, and whether they were shut
        self._spells = self._shut, self._yawn, self._away = [_Spell(kind, id_) for kind in _SHORTEST]
        self._resting = _Average(_WINDOW), _Average(_WINDOW)
        self._blinks, self._ahead = _Blinks(id_), _Average(_WINDOW)
        self._was_shut: bool | None = None

    def ongoing(self) -> list[Event]:
        return [event for spell in self._spells for event in spell.so_far()]

    def update(self, now: float, seen: _Seen | None) -> list[Event]:
        if seen is not None:
            self.last_seen = now
        (eyes, mouth, yaw, laughs), step = seen or _NOTHING, min(now - self._now, _GAP)
        shut = self._eyes_shut(eyes, laughs, step)
        self._count_eye_time(now, shut)
        wide = None if isnan(mouth) else mouth > _YAWN[self._yawn.holds] and not laughs
        ended = [] if shut is None else self._blinks.update(now, eyes, shut)
        ended += self._shut.update(now, shut) + self._yawn.update(now, wide)
        ended += self._away.update(now, self._looks_away(nan if shut else yaw, step))
        self._now, self._was_shut = now, shut
        return ended

    def _eyes_shut(self, eyes: list[float], laughs: bool, step: float) -> bool | None:
        shut = []
        for eye, resting in zip(eyes, self._resting, strict=True):
            if not isnan(eye):
                shut.append(eye < _SHUT[self._shut.holds] * resting.within(*_RESTING))
                if not shut[-1]:
                    resting.add(eye, step)
        return all(shut) and not laughs if shut else None

    def _count_eye_time(self, now: float, shut: bool | None) -> None:
        spans, start, state = self.eye_time, self._now, self._was_shut
        if state is not None and shut is not None and now - start <= _GAP:
            if spans and spans[-1][1:] == (start, state):
                start = spans.pop()[0]
            spans.append((start, now, state))
        while spans and spans[0][1] < now - _WINDOW:
            spans.popleft()

    def _looks_away(self, yaw: float, step: float) -> bool | None:
        """From both the camera and the person's usual direction, since the camera may be off to one side."""
        if isnan(yaw):
            return None
        usual = yaw if isnan(self._ahead.value) else self._ahead.value
        away = min(abs(yaw), abs(yaw - max(-_AWAY[0], min(usual, _AWAY[0])))) > _AWAY[self._away.holds]
        if not away:
            self._ahead.add(yaw, step)
        return away
