"""The teacher's networks: what they read, their training on the workers, and their scores."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tnt import registry
from tnt.forest.forest import Forest
from tnt.pipeline import configuration, workers
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.runtime import shards
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Arrays, Shard
from tnt.settings import Settings

if TYPE_CHECKING:
    import torch

    from tnt.runtime.process_group import ProcessGroup
    from tnt.teacher.base import Teacher
    from tnt.teacher.blueprint import Blueprint
    from tnt.teacher.inputs import Inputs
    from tnt.training.learner import Batch, Learner, Weights


@dataclass(frozen=True)
class Untrained:
    blueprint: "Blueprint"
    starts: dict[str, Shared["Weights"]]  # The weights of the parts that do not start at random, by module.


@dataclass(frozen=True)
class Networks:
    """Trained networks of one blueprint, whose scores are averaged."""

    blueprint: "Blueprint"
    weights: list[Shared["Weights"]]
    curves: list[workers.Curve]
    reads: tuple[str, ...]

    def scores(self, rows: Arrays) -> np.ndarray:
        """On this process's CPU."""
        import torch

        from tnt.runtime.devices import own_torch_state
        from tnt.training.learner import rebuilt

        with own_torch_state():
            torch.set_num_threads(1)
            networks = [rebuilt(self.blueprint.build_teacher, weights.read()) for weights in self.weights]
            return outputs_for(rows, networks[0], partial(_mean_of, networks), torch.device("cpu"))


def _mean_of(networks: list["Teacher"], batch: "Batch") -> "torch.Tensor":
    import torch

    return torch.stack([network(batch) for network in networks]).mean(dim=0)


def outputs_for(
    rows: Arrays, like: "Learner", function: Callable[["Batch"], "torch.Tensor"], device: "torch.device"
) -> np.ndarray:
    """`function` of all the rows, in batches that suit the module `like`."""
    import torch

    from tnt.training.batches import in_batches, on_device

    batches = in_batches(on_device({name: rows[name] for name in like.reads}, device), like.rows_at_once)
    with torch.no_grad():
        return torch.cat([function(batch) for batch in batches]).cpu().numpy()


def pools_items(given: Settings, prepared: Prepared) -> bool:
    """A network that is itself saved, or that a saved student reads, knows a bag only by its features."""
    has_bags = any(column.kind in ("list", "text") for column in prepared.statistics.columns)
    return has_bags and bool(given.models.student) and configuration.student(given).gates == "column"


def inputs_of(encoded: Encoded, forest: Forest | None) -> "Inputs":
    """What a network reads of a plain table."""
    from tnt.teacher.inputs import Inputs

    features = encoded.encoding.get().encoder.features
    return Inputs(
        task=encoded.labels.target.task,
        prior=encoded.labels.prior,
        bins=encoded.bins,
        numbers=np.flatnonzero([f.kind not in ("count", "mean", "missing", "special") for f in features]),
        field_starts=encoded.field_starts,
        tree_groups=forest.group if forest else np.zeros(0, np.int32),
        is_leaf=forest.is_leaf if forest else np.zeros((0, 1), bool),
    )


def new(run: Run, prepared: Prepared, forest: Forest | None, folder: str) -> Untrained:
    from tnt.teacher.blueprint import Blueprint

    encoded, given = prepared.encoded, run.settings
    assert given.models.teacher
    inputs, pretrained = inputs_of(encoded, forest), dict[str, "Weights"]()
    if pools_items(given, prepared):
        encoding = encoded.encoding.get()
        inputs = dataclasses.replace(inputs, bags=len(encoding.bags), item_rows=encoding.item_starts[-1])
    if given.columns.data_kind:
        describe_signal = registry.load(registry.DATA_KINDS[given.columns.data_kind].describe_signal)
        inputs, pretrained = describe_signal(inputs, run, encoded, prepared.featurizer)
    starts = {part: Shared.write(f"{folder}/_{part}.safetensors", weights) for part, weights in pretrained.items()}
    return Untrained(Blueprint(inputs, run.plan.network, given.models.teacher.name), starts)


def train(
    trainer: workers.Trainer, untrained: Untrained, scored: list[Shard], process_group: "ProcessGroup"
) -> Networks:
    """On the workers. They also write the networks' scores for the `scored` shards, since they have the GPUs."""
    import torch

    from tnt.runtime.devices import has_bfloat16
    from tnt.training.learner import weights_of

    blueprint, mixed = untrained.blueprint, trainer.training.mixed_precision
    if mixed is None:
        device = process_group.device
        mixed = has_bfloat16(device) and (device.type == "cuda" or trainer.descent.suits_bfloat16)

    def build() -> "Teacher":
        network = blueprint.build_teacher()
        network.mixed_precision = mixed
        for part, weights in untrained.starts.items():
            start = {name: torch.tensor(array) for name, array in weights.read().items()}
            network.get_submodule(part).load_state_dict(start)
        return network

    count = blueprint.config.members or 1
    trained = [trainer.fit(process_group, build, f"network {i + 1}", i, count) for i in range(count)]
    networks, curves = [network for network, _ in trained], [curve for _, curve in trained]
    for shard in scored[process_group.rank :: process_group.size]:
        rows = shards.read(trainer.work, shard, networks[0].reads)
        scores = outputs_for(rows, networks[0], partial(_mean_of, networks), process_group.device)
        shards.write(shard.path(f"{trainer.folder}/network"), {"network": scores})
    kept = enumerate(networks if process_group.rank == 0 else ())
    weights = [Shared.write(f"{trainer.folder}/_weights-{i}.safetensors", weights_of(each)) for i, each in kept]
    return Networks(blueprint, weights, curves, tuple(networks[0].reads))
