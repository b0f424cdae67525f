"""What a job's workers and the driver tell each other through the work folder, while the number of workers changes."""

from dataclasses import dataclass


class RegroupError(Exception):
    """Every worker raises this at the same step, once the checkpoint is written, so that more can join."""


@dataclass(frozen=True)
class Team:
    folder: str
    size: int
    is_short: bool  # Whether more workers are wanted. Only then do these look for the stop file.
    finished: str | None  # A folder for the learners that are done, which the job's next team need not train again.
    local_steps: int = 1  # How many the workers take between exchanges.

    @property
    def stop_file(self) -> str:
        return f"{self.folder}/_regroup"

    def device_file(self, rank: int) -> str:
        return f"{self.folder}/_device-{rank}.json"
