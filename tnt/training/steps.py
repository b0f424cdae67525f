"""One training step. A GPU records it once as CUDA graphs, which spares Python hundreds of launches a step."""

from collections.abc import Callable

import torch

from tnt.training.learner import Batch, Learner
from tnt.training.optimizer import DistributedAdam, Gradients

Tensors = dict[str, torch.Tensor]
_CALLS_BEFORE_RECORDING = 2  # These compile kernels, which a recording must not do.


class Replayed:
    """A function of GPU tensors whose shapes never change. A result holds only until the next call."""

    def __init__(self, function: Callable[[Tensors], Tensors]) -> None:
        self._function, self._calls = function, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, inputs: Tensors) -> Tensors:
        self._calls += 1
        if self._calls <= _CALLS_BEFORE_RECORDING:
            # torch asks that these calls, like the recording, be made off the default stream.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                outputs = self._function(inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return outputs
        if self._calls == _CALLS_BEFORE_RECORDING + 1:
            self._inputs = {name: tensor.clone() for name, tensor in inputs.items()}
            # Other threads go on sending rows to the device meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._outputs = self._function(self._inputs)
        torch._foreach_copy_([self._inputs[name] for name in inputs], list(inputs.values()))
        self._graph.replay()
        return self._outputs


def padded(batch: Batch, size: int) -> Batch:
    """Its rows are repeated with a weight of zero, which touches no further row of any table."""
    weight = batch["weight"]
    if len(weight) == size:
        return batch
    rows = torch.arange(size, device=weight.device) % len(weight)
    longer = {name: values.index_select(0, rows) for name, values in batch.items()}
    return longer | {"weight": torch.nn.functional.pad(weight, (0, size - len(weight)))}


def stepper(
    learner: Learner, optimizer: DistributedAdam, own_rows: int, may_replay: bool = True, is_alone: bool = False
) -> Callable[[Batch], None]:
    """Gives the function that learns from one batch. Make a new one when the learning rates change.

    A worker that `is_alone` steps by its own gradients, and exchanges nothing.
    """
    group = optimizer.process_group
    rows = own_rows * (1 if is_alone else group.size)

    def gradients(batch: Batch) -> Gradients:
        (learner.losses(batch) @ batch["weight"] / rows).backward()
        return optimizer.take_gradients()

    def update(summed: Gradients) -> Tensors:
        optimizer.apply(summed)
        learner.constrain()
        return {}

    is_replayed = may_replay and learner.is_replayable and group.device.type == "cuda"
    # The exchange lies between two recordings, since Horovod's cannot be part of one.
    first, second = (Replayed(each) if is_replayed else each for each in (gradients, update))

    def step(batch: Batch) -> None:
        own = first(padded(batch, own_rows) if is_replayed else batch)
        second(own if is_alone else optimizer.exchange(own, is_replayed))

    return step
