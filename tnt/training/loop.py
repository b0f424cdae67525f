"""The training loop: steps, checks on validation rows, early stopping and checkpoints."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from tnt.errors import InputError
from tnt.runtime import storage, work_files
from tnt.runtime.process_group import ProcessGroup
from tnt.runtime.team import RegroupError
from tnt.training.batches import WorkerRows
from tnt.training.learner import Learner
from tnt.training.optimizer import DistributedAdam
from tnt.training.steps import stepper

Curve = list[dict[str, float]]
_STEPS_BETWEEN_CLOCKS = 4


@dataclass(frozen=True)
class Schedule:
    # Messages name this section of the settings.
    name: str
    batch_size: int  # over all workers
    epochs: int  # at most
    seed: tuple[int, ...]
    checkpoint: str = ""
    checkpoint_seconds: float = math.inf
    # Training stops after this many checks without a new best. The learning rate is cut half-way there.
    patience: int = 4
    rate_factor: float = 1.0  # It multiplies every learning rate.
    local_steps: int = 1  # With more than one, workers average their weights this often, and exchange no gradients.
    cuda_graphs: bool = False
    deadline: float = math.inf  # In seconds since 1970. Training then ends as if it had run out of steps.


@torch.no_grad()
def validation_loss(learner: Learner, rows: WorkerRows, process_group: ProcessGroup) -> float:
    learner.eval()
    totals = torch.zeros(2, dtype=torch.float64, device=process_group.device)
    for batch in rows.in_order(learner.rows_at_once):
        losses = learner.label_losses(learner(batch), batch)
        totals += torch.stack([losses.double() @ batch["weight"].double(), batch["weight"].double().sum()])
    loss, weight = process_group.sum(totals)
    return float(loss / weight) if weight else 0.0


def _converted(state: Any, convert: Callable[[Any], Any]) -> Any:
    """Nested dictionaries, lists and tuples, with each tensor or array in them converted."""
    if isinstance(state, dict):
        return {key: _converted(value, convert) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(_converted(value, convert) for value in state)
    return convert(state) if isinstance(state, torch.Tensor | np.ndarray) else state


def fit(
    learner: Learner,
    train: WorkerRows,
    validation: WorkerRows,
    process_group: ProcessGroup,
    schedule: Schedule,
    progress: Callable[[float, str], None],
) -> Curve:
    """Train, and leave the learner with the weights of its best check. Returns each check's epoch and loss.

    Every worker must bring the same starting weights, and rows on its own device.
    """
    learner.to(device := process_group.device)
    own_rows = math.ceil(schedule.batch_size / process_group.size)
    per_epoch = train.steps(own_rows)
    # Twice an epoch, and more often on a large table; but not so often that checks cost more than steps.
    between = max(min(math.ceil(per_epoch / 2), 4000), 20)
    last = per_epoch * schedule.epochs
    optimizer = DistributedAdam(learner, process_group, memory_steps=between)
    optimizer.scale_rates(schedule.rate_factor)
    curve: Curve = []
    best: dict[str, torch.Tensor] = {}
    steps, began = 0, time.time()

    def check() -> None:
        optimizer.swap_average()
        loss = validation_loss(learner, validation, process_group)
        if not math.isfinite(loss):
            raise InputError(f"The {schedule.name}'s loss is not finite. Lower {schedule.name}.learning_rate.")
        if all(loss < earlier["loss"] for earlier in curve):
            best.update({name: value.clone() for name, value in learner.state_dict().items()})
        optimizer.swap_average()
        curve.append({"epoch": steps / per_epoch, "loss": loss})
        progress(steps / last, f"epoch {curve[-1]['epoch']:.1f}, validation loss {loss:.5f}")

    if schedule.checkpoint and storage.exists(schedule.checkpoint):
        state = _converted(work_files.read(schedule.checkpoint), lambda each: torch.tensor(each, device=device))
        learner.load_state_dict(state["weights"])
        optimizer.restore(state["optimizer"])
        curve, best, steps = state["curve"], state["best"], int(state["optimizer"]["steps"])
    else:
        check()
    # The last check must end by the deadline too.
    deadline, is_late = schedule.deadline - (time.time() - began), False

    def any_worker_is_late() -> bool:
        return bool(process_group.sum(torch.tensor([float(time.time() > deadline)], device=process_group.device)))

    def goes_on() -> bool:
        # On a huge table, the patience would run out before every row has been seen once.
        is_gaining = steps < per_epoch or checks_since_best(curve) < schedule.patience
        return steps < last and is_gaining and not is_late

    # The checkpoint may be from another number of workers. The rest of its epoch is then a sample of all the rows.
    epoch, done = divmod(steps, per_epoch)
    epochs = (train.epoch(own_rows, (*schedule.seed, number)) for number in range(epoch, schedule.epochs))
    batches = itertools.islice(itertools.chain.from_iterable(epochs), done, None)
    is_alone = schedule.local_steps > 1 and process_group.size > 1
    new_stepper = partial(stepper, learner, optimizer, own_rows, schedule.cuda_graphs, is_alone)
    saved_at, step = time.monotonic(), new_stepper()
    while goes_on():
        if checks_since_best(curve) == schedule.patience // 2:
            optimizer.scale_rates(0.3)
            step = new_stepper()
        torch.manual_seed(hash((*schedule.seed, steps, process_group.rank)))  # Dropout is the same after a resume.
        sample = train.epoch(own_rows, (*schedule.seed, schedule.epochs, steps))
        learner.before_steps(steps / last, sample, process_group.sum)
        learner.train()
        for number, batch in enumerate(itertools.islice(batches, between), 1):
            step(batch)
            steps += 1
            if number % max(schedule.local_steps, _STEPS_BETWEEN_CLOCKS) == 0:
                is_late = deadline < math.inf and any_worker_is_late()
            if is_alone and (number % schedule.local_steps == 0 or number == between or steps == last or is_late):
                optimizer.agree()
            if is_late:
                break
        check()
        regroups = goes_on() and process_group.is_asked_to_stop()
        if process_group.rank == 0 and (regroups or time.monotonic() - saved_at >= schedule.checkpoint_seconds):
            state = {"weights": learner.state_dict(), "optimizer": optimizer.state(), "curve": curve, "best": best}
            saved = _converted(state, lambda each: each.detach().cpu().numpy())
            storage.write(schedule.checkpoint, work_files.dumps(saved))
            saved_at = time.monotonic()
        if regroups:
            raise RegroupError
    learner.load_state_dict(best)
    learner.eval()
    return curve


def checks_since_best(curve: Curve) -> int:
    """Gains of under 0.01% are kept, but do not buy more time."""
    lowest = min(check["loss"] for check in curve)
    return len(curve) - 1 - next(i for i, check in enumerate(curve) if check["loss"] <= lowest * 1.0001)
