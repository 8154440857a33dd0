"""A run's state on disk, from which it resumes after a kill."""

import copy
import io
import math
import os
import pickle
from typing import Any

import torch
from torch import nn

from sanlite.errors import InputError
from sanlite.files import atomic
from sanlite.train.task import Task

FORMAT_VERSION = 1
STATE_FOLDER = "training"  # inside the bundle's folder, and no part of the bundle


class Checkpoint:
    """Where a run stands. Making one loads the saved weights, if there are any, into the task and average."""

    def __init__(self, task: Task, average: nn.Module) -> None:
        self.task, self.average = task, average
        self.path = task.out / STATE_FOLDER / "checkpoint.pt"
        self.phase, self.step, self.error = 0, 0, math.inf
        self.best: dict[str, Any] = {}
        self.optimizer: dict[str, Any] | None = None
        if self.path.exists():
            self._load()

    def _load(self) -> None:
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
        except (EOFError, OSError, RuntimeError, pickle.UnpicklingError) as error:
            raise InputError(f"{self.path}: damaged; delete it to train from the start") from error
        if state["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path}: written by a newer sanlite; upgrade to resume it")
        self.task.load_state_dict(state["task"])
        self.average.load_state_dict(state["average"])
        self.phase, self.step, self.error = state["phase"], state["step"], state["error"]
        self.best, self.optimizer = state["best"], state["optimizer"]

    def enter(self, phase: int) -> None:
        """A new phase starts its own count, optimiser and contest for the best weights."""
        if phase != self.phase:
            self.phase, self.step, self.error, self.optimizer = phase, 0, math.inf, None

    def restore(self, optimizer: torch.optim.Optimizer) -> None:
        if self.optimizer is not None:
            # The groups hold settings of this device, which may not be the one that saved.
            optimizer.load_state_dict({**optimizer.state_dict(), "state": self.optimizer})

    def offer(self, error: float) -> None:
        """Keep the average if it validated at least as well as any before it in this phase."""
        if not error > self.error:
            self.error, self.best = error, copy.deepcopy(self.average.state_dict())

    def save(self, step: int, optimizer: torch.optim.Optimizer) -> None:
        self.step = step
        state = {
            "format_version": FORMAT_VERSION,
            "phase": self.phase,
            "step": step,
            "error": self.error,
            "task": self.task.state_dict(),
            "average": self.average.state_dict(),
            "best": self.best,
            "optimizer": optimizer.state_dict()["state"],
        }
        content = io.BytesIO()  # given a file, torch hides a full disk behind an error of its own
        torch.save(state, content)
        with atomic(self.path) as temporary, temporary.open("wb") as file:
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())  # it replaces the only other copy
