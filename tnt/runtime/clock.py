"""The time that a run has left under `time_budget`."""

import math
import time
from dataclasses import dataclass, field


@dataclass
class Clock:
    """Only planning reads it. The stages get deadlines from the plan's timetable."""

    budget: float | None = None
    started: float = field(default_factory=time.time)

    @property
    def elapsed(self) -> float:
        return time.time() - self.started

    @property
    def left(self) -> float:
        return math.inf if self.budget is None else max(self.budget - self.elapsed, 0.0)


def share_until(deadline: float, share: float) -> float:
    """An earlier deadline, by which this share of the time until `deadline` will have passed."""
    return time.time() + share * max(deadline - time.time(), 0.0)
