"""The one training loop: phases, a weight average, validation, checkpoints, and a bundle at the end."""

import copy
import json
import math
import os
import pkgutil
import re
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from tqdm import tqdm

from sanlite.errors import BackendError, InputError, SanliteError
from sanlite.files import atomic
from sanlite.train.checkpoint import STATE_FOLDER, Checkpoint
from sanlite.train.recipe import Phase, Recipe
from sanlite.train.run_folder import claim_run
from sanlite.train.step import Stepper, learning_rate
from sanlite.train.task import Task

# A Task class, or for a step with no gradients a function that takes the same four arguments.
TASKS = {
    "landmarks": "sanlite.train.landmarks:LandmarkTask",
    "finder": "sanlite.train.finder:FinderTask",
    "labels": "sanlite.train.labels:write_labels",
    "styles": "sanlite.styles.datasets:styles_step",
    "discovery": "sanlite.styles.discovery:DiscoveryTask",
    "generators": "sanlite.styles.cyclegan:CycleGanTask",
    "pipeline": "sanlite.train.pipeline:run_pipeline",
    "agents": "sanlite.agents.train.task:AgentsTask",
}
AVERAGE_EVERY = 4  # steps
CHECKPOINT_SECONDS = 60


def train(recipe: Recipe, data: Path, out: Path, device: str | torch.device = "auto") -> None:
    """Run a recipe, or resume it, and leave its bundle in `out`."""
    if recipe.task not in TASKS:
        raise InputError(f"{recipe.name}: unknown task {recipe.task!r}; the tasks are {', '.join(TASKS)}")
    chosen = _open_device(device)
    job = pkgutil.resolve_name(TASKS[recipe.task])
    if isinstance(job, type) and not recipe.phases:
        raise InputError(f"{recipe.name}: needs a [[phase]]")
    # A pipeline claims its folder itself, once it has read its steps.
    with nullcontext(recipe) if recipe.task == "pipeline" else claim_run(out, recipe, data) as recipe:
        if isinstance(job, type):
            torch.manual_seed(recipe.seed)  # the same on every process, so all start from the same weights
            fit(job(recipe, data, out, chosen))
        else:
            job(recipe, data, out, chosen)


def _open_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:[1-9]?[0-9])?", str(device)):
        raise InputError(f"the device is auto, cpu, cuda or cuda:N, got {device!r}")
    chosen = torch.device(device)
    if chosen.type == "cuda":
        chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", chosen.index or 0)))
        if chosen.index >= torch.cuda.device_count():
            raise BackendError(f"PyTorch sees no {chosen}; install its CUDA build, or train on the cpu")
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    return chosen


def fit(task: Task) -> None:
    """Train through the recipe's phases, then write the last phase's best weights."""
    task.to(task.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    rank = dist.get_rank() if dist.is_initialized() else 0
    average = copy.deepcopy(task.net).eval().requires_grad_(False)
    first = copy.deepcopy(average) if task.recipe.keep_start else None
    checkpoint = Checkpoint(task, average)
    for phase in task.recipe.phases:
        task.begin(phase)  # a mistake in a late phase's settings shows now, not hours later
    for index in range(checkpoint.phase, len(task.recipe.phases)):
        checkpoint.enter(index)
        # Fresh batches for each process, phase and resumption.
        torch.manual_seed(hash((task.recipe.seed, rank, index, checkpoint.step)) % 2**63)
        _run_phase(task, task.recipe.phases[index], average, checkpoint, leader=rank == 0)
    if rank == 0:
        task.net.load_state_dict(checkpoint.best)
        if first is not None:
            _blend(task.net, first, task.recipe.keep_start)
        task.eval().write(task.out)


def _run_phase(task: Task, phase: Phase, average: nn.Module, checkpoint: Checkpoint, leader: bool) -> None:
    task.begin(phase)
    stepper = Stepper(task)
    checkpoint.restore(stepper.optimizer)
    recipe = task.recipe
    memory = max(recipe.average * phase.steps, AVERAGE_EVERY)
    between = math.ceil(phase.steps / max(recipe.validations, 1))
    title = f"{recipe.name} {checkpoint.phase + 1}/{len(recipe.phases)}"
    saved = time.monotonic()
    with tqdm(
        desc=title, initial=checkpoint.step, total=phase.steps, disable=not leader, mininterval=1
    ) as bar:
        for step in range(checkpoint.step + 1, phase.steps + 1):
            loss = stepper(learning_rate(phase, step - 1))
            bar.update()
            validates = step % between == 0 or step == phase.steps
            if step % AVERAGE_EVERY == 0 or validates:
                # The memory starts short, so that a phase's first weights are soon forgotten.
                _blend(average, task.net, min(1.0, AVERAGE_EVERY / min(memory, step / 4)))
            if not leader or not (validates or time.monotonic() - saved > CHECKPOINT_SECONDS):
                continue
            if not math.isfinite(loss):
                raise SanliteError(f"{title}: the loss is {float(loss)} at step {step}; lower the rate")
            if validates:
                with torch.no_grad():
                    error = task.validate(average)
                checkpoint.offer(error)
                bar.set_postfix(loss=float(loss), validation=error)
            checkpoint.save(step, stepper.optimizer)
            if validates:  # only now, or a step whose checkpoint failed would be logged again on resuming
                entry = {"phase": checkpoint.phase, "step": step, "loss": float(loss), "validation": error}
                _log(task.out / STATE_FOLDER / "log.jsonl", entry)
            saved = time.monotonic()


@torch.no_grad()
def _blend(average: nn.Module, net: nn.Module, weight: float) -> None:
    old, new = (
        [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
        for module in (average, net)
    )
    torch._foreach_lerp_(old, new, weight)


def _log(path: Path, entry: dict[str, Any]) -> None:
    with atomic(path) as temporary:  # appending on a full disk would leave half a line
        temporary.write_text((path.read_text() if path.exists() else "") + json.dumps(entry) + "\n")
