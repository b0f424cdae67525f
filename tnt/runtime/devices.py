"""Which device each worker trains on, and its use of torch's global state."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tnt.errors import InputError

# Gives every worker's value, in rank order, once each has brought its own. Values must be fit for JSON.
AllGather = Callable[[Any], list[Any]]
_GLOBAL_STATE = threading.RLock()


@contextlib.contextmanager
def own_torch_state(device: torch.device | None = None) -> Iterator[None]:
    """Within this, torch's seed and thread count may be changed. The caller gets theirs back afterwards.

    All threads share that state, so only one at a time may have it.
    """
    with _GLOBAL_STATE, torch.random.fork_rng([device] if device and device.type == "cuda" else []):
        before = torch.get_num_threads()
        try:
            yield
        finally:
            torch.set_num_threads(before)


def why_no_gpu() -> str | None:
    """None if torch can run a kernel on a GPU in this process."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a build without CUDA"
    if not torch.cuda.is_available():
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        return "torch finds no card or driver" + ("" if hidden is None else f" with CUDA_VISIBLE_DEVICES={hidden!r}")
    return None


def require_gpu(where: str) -> None:
    if reason := why_no_gpu():
        raise InputError(
            f"Setting training.device is cuda, but no GPU can be used {where}: {reason}. "
            "Mend that, or set training.device=auto."
        )


def device_number(address: str, others: Sequence[str] = ()) -> int | None:
    """torch's number for a GPU that Spark names. `others` are the addresses of workers that see the same cards.

    Spark's own TorchDistributor and xgboost.spark take an address for a place in CUDA_VISIBLE_DEVICES. But Spark's
    discovery script asks nvidia-smi, which numbers all of the host's cards. An address past the list's end shows that.
    """
    visible = [each.strip() for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if each.strip()]
    addresses = {each.strip() for each in (address, *others)}
    if all(each.isdigit() and (not visible or int(each) < len(visible)) for each in addresses):
        return int(address)
    if not visible:  # The addresses are UUIDs.
        cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        visible = [f"GPU-{getattr(card, 'uuid', '')}" for card in cards]
    return visible.index(address.strip()) if address.strip() in visible else None


def alone(value: Any) -> list[Any]:
    return [value]


def uses_gpu(wanted: str, granted: Sequence[str] | None, workers: int = 1) -> bool:
    """`granted` has the GPUs that Spark gave this task, and is None if the run has one machine to itself.

    On a cluster, `auto` takes only a granted GPU, since any other may be another job's.
    """
    if wanted != "auto":
        return wanted == "cuda"
    return bool(granted) if granted is not None else not why_no_gpu() and workers <= torch.cuda.device_count()


def choose(
    wanted: str, granted: Sequence[str] | None, rank: int = 0, all_gather: AllGather = alone, workers: int = 1
) -> torch.device:
    """Every worker calls this together, and all raise the same error if any cannot have a GPU of its own.

    Workers that are granted none share out their host's.
    """
    if not uses_gpu(wanted, granted, workers):
        return torch.device("cpu")
    visible, address = os.environ.get("CUDA_VISIBLE_DEVICES"), granted[0] if granted else None
    seen = all_gather([socket.gethostname(), visible, address])
    hosts, others = [each[0] for each in seen], [each[2] for each in seen if each[:2] == seen[rank][:2] and each[2]]
    fault = why_no_gpu()
    number = device_number(address, others) if address and not fault else hosts[:rank].count(hosts[rank])
    if number is None:
        fault, number = f"Spark gave it GPU {address}, which it cannot see with CUDA_VISIBLE_DEVICES={visible}", 0
    if not fault and number >= torch.cuda.device_count():
        fault = f"it needs GPU {number}, counted from 0, and sees only {torch.cuda.device_count()}"
    # Two containers on one host may each know the same card by another number.
    card = None if fault else str(getattr(torch.cuda.get_device_properties(number), "uuid", (hosts[rank], number)))
    faults, cards = zip(*all_gather([fault, card]), strict=True)
    for worker, (own_fault, own_card) in enumerate(zip(faults, cards, strict=True)):
        if own_fault or cards.index(own_card) != worker:
            raise InputError(
                f"Worker {worker} on {hosts[worker]} has no GPU of its own: "
                f"{own_fault or f'it was given that of worker {cards.index(own_card)}'}. "
                "Set spark.task.resource.gpu.amount=1, lower training.workers, or set training.device=cpu."
            )
    return torch.device("cuda", number)


def describe(device: torch.device) -> str:
    """For the log. A GPU that is there and goes unused is pointed out."""
    if device.type == "cuda":
        return f"GPU {device.index} ({torch.cuda.get_device_name(device)}) of {socket.gethostname()}"
    return f"the CPU of {socket.gethostname()} ({why_no_gpu() or 'training.device=cuda would use its GPU'})"


def has_bfloat16(device: torch.device) -> bool:
    """Whether it multiplies such numbers itself. Older releases of torch cannot say that of a CPU."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
