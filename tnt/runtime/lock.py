"""One run at a time in an output folder. A killed run never blocks the next."""

import contextlib
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from tnt.errors import InputError, StoreError
from tnt.runtime import ownership, storage

BEAT_SECONDS = 3.0
_BEATS_UNTIL_DEAD = 10


def alone_in(out: str) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Gives a function that raises if the folder has since been lost to another run."""
    return _locked(out) if storage.is_posix(out) else _leased(out)


def _taken(out: str) -> InputError:
    return InputError(f"Another run is writing to {out}. Wait for it, or choose another output folder.")


@contextlib.contextmanager
def _locked(out: str) -> Iterator[Callable[[], None]]:
    try:
        os.makedirs(out, exist_ok=True)
        lock = open(f"{out}/.lock", "a")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another output folder.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(out) from None
        yield lambda: None


@contextlib.contextmanager
def _leased(out: str) -> Iterator[Callable[[], None]]:
    """Object stores have no locks. The holder keeps changing a file, and others watch it, so no clocks need agree."""
    path, me, finished, turn = f"{out}/.lock", uuid.uuid4().hex.encode(), threading.Event(), threading.Lock()

    def current() -> bytes:
        with turn:
            return storage.read(path) if storage.exists(path) else b""

    def sign() -> None:
        with turn:
            storage.write(path, me + uuid.uuid4().hex.encode())

    def confirm() -> None:
        if not current().startswith(me):
            raise _taken(out)

    def beat() -> None:
        while not finished.wait(BEAT_SECONDS):
            # One failed request does not end the lease.
            with contextlib.suppress(OSError, StoreError):
                if not current().startswith(me):
                    return
                sign()

    ownership.require_replaceable(path, rb"[0-9a-f]{64}\Z")
    found = current()
    for _ in range(_BEATS_UNTIL_DEAD if found else 0):
        time.sleep(BEAT_SECONDS)
        if current() != found:
            raise _taken(out)
    sign()
    # If two runs start together, both sign, and the later signature stands.
    time.sleep(BEAT_SECONDS / 2)
    confirm()
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield confirm
    finally:
        finished.set()
        thread.join()
        if current().startswith(me):
            storage.remove(path)
