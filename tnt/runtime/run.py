"""One training run: its folders, and the manifests that let a rerun skip finished stages."""

import contextlib
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any, Generic, TypeVar, cast

from tnt.errors import InputError
from tnt.plan import Limit, Omission, TrainingPlan
from tnt.runtime import ownership, storage, work_files
from tnt.runtime.clock import Clock
from tnt.runtime.engine import Engine
from tnt.runtime.progress import Reporter, Update
from tnt.settings import Settings

Value = TypeVar("Value")


# These only read finished models, or say where the work runs. Nothing in a work file depends on them.
_AFTER_THE_WORK = ("api.py", "cli", "export", "report", "sklearn.py", "spark", "tracking.py")


def _source(entry: Traversable) -> bytes:
    """`entry` is no Path, since spark-submit may ship the package as a zip."""
    if entry.is_dir():
        return b"".join(map(_source, sorted(entry.iterdir(), key=lambda each: each.name)))
    return entry.read_bytes() if entry.name.endswith(".py") else b""


@cache
def code_digest(without: tuple[str, ...] = ()) -> str:
    """Tells one build of TNT from another."""
    entries = sorted(resources.files("tnt").iterdir(), key=lambda each: each.name)
    return hashlib.sha256(b"".join(_source(each) for each in entries if each.name not in without)).hexdigest()[:16]


def work_digest() -> str:
    """Work files hold the objects and results of this code, so they are reused only while it is unchanged."""
    return code_digest(_AFTER_THE_WORK)


@dataclass(frozen=True)
class Shared(Generic[Value]):
    """A large value that tasks read from the work folder, once a process, in place of getting it with every task."""

    path: str
    digest: str

    @classmethod
    def write(cls, path: str, value: Value) -> "Shared[Value]":
        content = work_files.dumps(value)
        storage.write(path, content)
        return cls(path, hashlib.sha256(content).hexdigest())

    def get(self) -> Value:
        return cast(Value, _kept(self))

    def read(self) -> Value:
        """For a value that is needed once, and should not stay in memory."""
        return cast(Value, work_files.read(self.path))


@lru_cache(maxsize=4)
def _kept(shared: Shared[Any]) -> Any:
    return shared.read()


@dataclass
class Run:
    engine: Engine
    settings: Settings
    work: str
    reporter: Reporter
    confirm_lock: Callable[[], None] = lambda: None
    # This digest stands for the data and for every setting that the stages so far depend on.
    key: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    clock: Clock = field(default_factory=Clock)
    planned: TrainingPlan | None = None  # There is none until the rows are prepared.
    # What the plan had, and the run then found to be late or needless.
    left_out: list[Omission] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)  # All that bound, once the model is trained.

    @property
    def plan(self) -> TrainingPlan:
        assert self.planned
        return self.planned

    def stage(self, name: str, depends_on: Any, compute: Callable[[str, Update], Value]) -> Value:
        """Run `compute(folder, update)`, unless it has finished before on the same input."""
        folder = f"{self.work}/{name}"
        self.key = hashlib.sha256(repr((self.key, work_digest(), self.work, depends_on)).encode()).hexdigest()
        path = f"{folder}/_manifest.json"
        manifest: dict[str, Any] = {}
        with contextlib.suppress(InputError):  # A damaged manifest vouches for nothing, so the stage runs again.
            manifest = storage.read_json(path) if storage.exists(path) else {}
        if manifest.get("key") != self.key:
            self.confirm_lock()
            ownership.remove_stage(folder)
            manifest = {"key": self.key, "depends_on": repr(depends_on)}
            # Until it has "seconds", a manifest vouches only for the stage's checkpoints.
            storage.write_json(path, manifest)
        if "seconds" in manifest:
            self.reporter.say(f"{name}: kept from an earlier run", stage=name, done=1)
            result = cast(Value, work_files.read(f"{folder}/_result.safetensors"))
        else:
            started = time.monotonic()
            with self.reporter.stage(name) as update:
                result = compute(folder, update)
            self.confirm_lock()
            Shared.write(f"{folder}/_result.safetensors", result)
            manifest["seconds"] = time.monotonic() - started
            storage.write_json(path, manifest)
        self.seconds[name] = manifest["seconds"]
        return result
