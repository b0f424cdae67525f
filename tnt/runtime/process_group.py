"""The workers that train together: two collective operations over DDP's process groups or Horovod."""

import contextlib
import os
import signal
import socket
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from tnt.runtime import devices, network, storage
from tnt.runtime.team import Team


class ProcessGroup:
    """A worker on its own. Subclasses add the others."""

    team: Team | None = None

    def __init__(self, rank: int = 0, size: int = 1, device: torch.device | None = None) -> None:
        self.rank, self.size, self.device = rank, size, device or torch.device("cpu")
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def sum_arrays(self, array: np.ndarray) -> np.ndarray:
        return self.sum(torch.tensor(array, device=self.device)).cpu().numpy()

    def gather(self, tensor: torch.Tensor, same_shapes: bool = False) -> torch.Tensor:
        """Every worker's rows, in rank order. Unless they have the `same_shapes`, a GPU must wait to learn those."""
        return tensor

    def is_asked_to_stop(self) -> bool:
        """Whether the driver has room for more workers. All must ask at the same step, and get the same answer."""
        if not (self.team and self.team.is_short):
            return False
        is_asked = self.rank == 0 and storage.exists(self.team.stop_file)
        return bool(self.sum(torch.tensor([float(is_asked)], device=self.device)))


class _TorchGroup(ProcessGroup):
    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        dist.all_reduce(tensor)
        return tensor

    def gather(self, tensor: torch.Tensor, same_shapes: bool = False) -> torch.Tensor:
        lengths = [len(tensor)] * self.size
        if not same_shapes:
            sizes = torch.zeros(self.size, dtype=torch.int64, device=self.device)
            sizes[self.rank] = len(tensor)
            lengths = self.sum(sizes).tolist()
        # NCCL gathers only tensors of one size.
        padded = torch.cat([tensor, tensor.new_zeros(max(lengths) - len(tensor), *tensor.shape[1:])])
        parts = [torch.empty_like(padded) for _ in lengths]
        dist.all_gather(parts, padded)
        return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])


@contextlib.contextmanager
def ddp_group(
    rank: int, size: int, address: str, all_gather: devices.AllGather, timeout: float, device: torch.device
) -> Iterator[ProcessGroup]:
    """`address` is the one by which the other workers reach this host.

    After an error the process must end. The group is then left as it is, since under NCCL closing it waits for the
    other workers, which are waiting for this one.
    """
    limit, interface = timedelta(seconds=timeout), network.interfaces()[address]
    os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    # Left to itself the store would listen on every interface.
    listener = socket.create_server((address, 0)) if rank == 0 else None
    host, port = all_gather(listener and listener.getsockname())[0]
    # In older releases of torch, such as 2.7, only the store without libuv can take over a socket.
    descriptor = listener.detach() if listener else None
    store = dist.TCPStore(host, port, size, rank == 0, limit, master_listen_fd=descriptor, use_libuv=False)
    process_group = _TorchGroup(rank, size, device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=limit)
    yield process_group
    # Rank 0 holds the store, so it must not leave first. Reading the sum makes a GPU wait for it.
    process_group.sum(torch.zeros(1, device=device)).item()
    dist.destroy_process_group()


class HorovodTeam(ProcessGroup):
    """Each worker is a process of its own, which SIGALRM ends if an exchange takes over `timeout` seconds.

    Horovod's own limit on stalls does not end such a wait on Spark.
    """

    def __init__(self, wanted_device: str, granted: list[str] | None, timeout: int) -> None:
        import horovod.torch as hvd

        hvd.init()
        rank, size = hvd.rank(), hvd.size()
        super().__init__(rank, size, devices.choose(wanted_device, granted, rank, hvd.allgather_object, size))
        self._hvd, self._timeout = hvd, timeout

    def _in_time(self, exchange: Callable[..., Any], tensor: torch.Tensor, **options: Any) -> torch.Tensor:
        signal.alarm(self._timeout)
        try:
            return torch.as_tensor(exchange(tensor, **options))
        finally:
            signal.alarm(0)

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        # A fixed name lets Horovod reuse its negotiation from the step before.
        return self._in_time(
            self._hvd.allreduce_, tensor, name=f"sum.{tensor.dtype}.{tensor.numel()}", op=self._hvd.Sum
        )

    def gather(self, tensor: torch.Tensor, same_shapes: bool = False) -> torch.Tensor:
        return self._in_time(self._hvd.allgather, tensor, name=f"gather.{tensor.dtype}")
