"""What a student is, and the paper's two ways to train one."""

import torch

from tnt import settings
from tnt.training.learner import Batch, Learner, row_losses

# The largest second derivative of each loss. A step of its inverse is the longest that never overshoots.
_CURVATURE = {"binary": 0.25, "multiclass": 0.5}


class Student(Learner):
    def __init__(self, task: str, config: settings.Student, *reads: str) -> None:
        super().__init__(task)
        self.config, self.reads = config, (*reads, *(("soft",) if config.alpha else ()))

    def parts(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The score before any tree (n, outputs), and each tree's output (n, trees, outputs)."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> torch.Tensor:
        start, trees = self.parts(batch)
        return start + trees.sum(dim=1)

    def distances(self, scores: torch.Tensor, batch: Batch) -> torch.Tensor:
        """Eq. 6. For classes its squared distances become cross-entropies of logits, which agree to second order."""
        alpha, temperature = self.config.alpha, self.config.temperature
        hard = row_losses(self.task, scores, batch["label"])
        if alpha == 0:
            return hard
        soft = batch["soft"]
        if self.task != "regression":
            scores, soft = scores / temperature, soft / temperature
            soft = soft.sigmoid() if self.task == "binary" else soft.softmax(dim=1)
        return alpha * temperature**2 * row_losses(self.task, scores, soft) + (1 - alpha) * hard

    def losses(self, batch: Batch) -> torch.Tensor:
        if self.config.loss == "sum":
            return self.distances(self(batch), batch)
        # Algorithm 2: each tree fits minus the gradient of eq. 6 at the sum of the trees before it.
        start, trees = self.parts(batch)
        before = (start[:, None] + trees.cumsum(dim=1) - trees).detach().requires_grad_()
        targets = {name: batch[name].repeat_interleave(trees.shape[1], 0) for name in {"label", "soft"} & set(batch)}
        (gradient,) = torch.autograd.grad(self.distances(before.flatten(0, 1), targets).sum(), before)
        alpha, temperature = self.config.alpha, self.config.temperature
        step = self.config.step or 1 / _CURVATURE.get(self.task, 2 * (alpha * temperature**2 + 1 - alpha))
        return self.distances(start, batch) + (trees + step * gradient).square().sum(dim=(1, 2))
