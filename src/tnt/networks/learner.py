"""What the training loop asks of a teacher or student."""

from typing import Any

import torch
from torch import nn

Batch = dict[str, torch.Tensor]
# Up to this many numbers, updating a whole table is faster than finding the rows that a batch touched.
DENSE_LIMIT = 1_000_000


class Table(nn.Embedding):
    """An embedding whose cost per step stops growing with its size."""

    def __init__(self, rows: int, width: int, spread: float) -> None:
        super().__init__(rows, width, sparse=rows * width > DENSE_LIMIT)
        nn.init.normal_(self.weight, std=spread)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.sparse:
            return super().forward(input)
        # On a CPU this has a far quicker backward pass than `embedding`.
        return self.weight.index_select(0, input.flatten().long()).view(*input.shape, self.embedding_dim)


def row_losses(task: str, scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """(n, outputs) twice, to each row's squared error or cross-entropy (n,)."""
    if task == "regression":
        return (scores - labels).square().sum(dim=1)
    if task == "binary":
        return nn.functional.binary_cross_entropy_with_logits(scores, labels, reduction="none")[:, 0]
    return nn.functional.cross_entropy(scores, labels, reduction="none")


class Learner(nn.Module):
    """`forward` takes a batch with the columns in `reads`, and gives logits or values (n, outputs)."""

    reads: tuple[str, ...]

    def __init__(self, task: str) -> None:
        super().__init__()
        self.task = task

    def losses(self, batch: Batch) -> torch.Tensor:
        """Each row's training loss (n,)."""
        return row_losses(self.task, self(batch), batch["label"])

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Groups for Adam, each with its `lr`."""
        raise NotImplementedError

    def constrain(self) -> None:
        """Called after each step."""
