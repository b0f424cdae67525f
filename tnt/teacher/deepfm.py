"""The DeepFM teacher: categories, numbers and groups of leaves are all fields of one factorisation machine."""

import torch
from torch import nn

from tnt import settings
from tnt.teacher.base import Deep, Pass, Teacher, head
from tnt.teacher.fused import Fields, eager_fields
from tnt.teacher.inputs import Inputs, Leaves, Pooled, cells, look_up, normal_scores, ranks
from tnt.training.learner import Batch
from tnt.training.tables import EmbeddingTable

_PIECES = 16


class DeepFM(Teacher):
    filled: torch.Tensor
    level: torch.Tensor
    numbers: torch.Tensor
    is_replayable = True

    def __init__(self, inputs: Inputs, config: settings.Teacher) -> None:
        super().__init__(inputs, config)
        outputs, size = len(inputs.prior), config.embedding
        self.register_buffer("level", normal_scores(inputs.bins))
        self.register_buffer("numbers", torch.tensor(inputs.numbers, dtype=torch.int64))
        # Each piece of a number's range adds its own vector, in proportion to how much of it lies below the value.
        pieces = ranks(inputs.bins)[self.numbers, :, None] * _PIECES - torch.arange(_PIECES)
        self.register_buffer("filled", pieces.clamp(0, 1) - 0.5)

        # The last `outputs` numbers of a category's row are its weights in the wide part.
        self.categories = EmbeddingTable(int(inputs.field_starts[-1]), size + outputs, spread=0.01)
        self.pieces = nn.Parameter(torch.randn(len(inputs.numbers), _PIECES, size) * 0.02)
        self.leaves, self.pooled = Leaves(inputs, config), Pooled(inputs, config)
        self.reads = ("bins", "fields", *self.leaves.reads, *self.pooled.reads)
        dense = len(self.level) + self.leaves.values
        fields = len(inputs.field_starts) - 1 + len(self.numbers) + self.leaves.groups + inputs.bags
        self.deep = Deep(dense + size * fields, config)
        self.head = head(self.deep.width + size + dense, inputs)

    def run(self, batch: Batch) -> Pass:
        bins = batch["bins"]
        groups, dense, leaf_error = self.leaves(batch, look_up(self.level, bins))
        groups = self.pooled(batch, groups)
        # The fused kernel gives the groups no gradient, which one-hot leaves and pooled items need.
        x, pairs, wide = (Fields.apply if bins.is_cpu and not groups.requires_grad else eager_fields)(
            *self.categories.part(batch["fields"]),
            torch.bmm(self.filled, self.pieces).flatten(0, 1),
            cells(bins.index_select(1, self.numbers), 256),
            groups,
            dense,
        )
        layers = self.deep(x, self.mixed_precision)
        return Pass(self.head(torch.cat([layers[-1], pairs, dense], dim=1)) + wide, layers[1:], leaf_error)
