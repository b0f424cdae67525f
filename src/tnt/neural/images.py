"""Images as examples, and where in an image a model found its evidence."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from tnt import settings
from tnt.compiled import spans
from tnt.errors import InputError, shown
from tnt.features.encoder import Column
from tnt.networks.learner import Weights, rebuilt, weights_of
from tnt.networks.vision import IMAGES_AT_ONCE, Backbone
from tnt.sources.examples import Examples, RowError
from tnt.sources.images import pixels

_PATH_POINTS = 64


@dataclass(frozen=True)
class Images:
    """The signal is an image's pixels if the teacher tunes the backbone, and else the backbone's pooled features.

    The two ordinary columns serve only to watch for drift and duplicates.
    """

    column: str
    backbone: str
    size: int
    tune: bool
    weights: Weights = field(repr=False)

    @classmethod
    def fetch(cls, column: str, config: settings.Images, seed: int) -> "Images":
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            weights = weights_of(Backbone(config.backbone, config.weights))
        return cls(column, config.backbone, config.size, config.tune, weights)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "network"}  # `weights` has it all

    @property
    def names(self) -> list[str]:
        return [self.column]

    @property
    def columns(self) -> list[Column]:
        return [Column(f"{self.column} ({what})", "number") for what in ("brightness", "contrast")]

    @cached_property
    def network(self) -> Backbone:
        return rebuilt(lambda: Backbone(self.backbone), self.weights)

    @property
    def signal_bytes(self) -> int:
        return 3 * self.size**2 if self.tune else 4 * self.network.channels

    def pixels(self, table: pa.Table, first: int, stop: int) -> np.ndarray:
        """Some rows' images, as (rows, size * size * 3)."""
        out = np.empty((stop - first, self.size * self.size * 3), np.uint8)
        for row, content in enumerate(table[self.column][first:stop].to_pylist(), first):
            if not isinstance(content, bytes | None):
                raise InputError(f"Column {shown(self.column)} must hold the bytes of image files, not paths or text.")
            try:
                out[row - first] = pixels(content, self.size).ravel()
            except ValueError as error:
                raise RowError(row, f"has no image in {shown(self.column)}: {error}. Replace or remove it.") from None
        return out

    @torch.no_grad()
    def examples(self, table: pa.Table) -> Examples:
        signal, looks = np.empty((len(table), self.signal_bytes), np.uint8), np.empty((2, len(table)))
        for first, stop in spans(len(table), IMAGES_AT_ONCE):
            found = self.pixels(table, first, stop)
            looks[:, first:stop] = found.mean(axis=1), found.std(axis=1)
            if not self.tune:
                found = self.network(torch.from_numpy(found)).mean(dim=(2, 3)).contiguous().numpy().view(np.uint8)
            signal[first:stop] = found
        return Examples(pa.table(list(looks), [column.name for column in self.columns]), signal)


def activation_maps(
    maps: torch.Tensor, score: Callable[[torch.Tensor], torch.Tensor], typical: torch.Tensor, outputs: torch.Tensor
) -> torch.Tensor:
    """Class activation maps (n, height, width) of `maps` (n, channels, height, width), for each image's output.

    The original weighs each channel by a linear last layer. Trees have none, so a channel's weight is the score's mean
    slope on the straight way from `typical` pooled features to the image's. That is the same for a linear layer, sums
    the trees' responses, and makes a map's mean the image's score less the typical one.
    """
    apart = maps - typical[:, None, None]
    shares = (torch.arange(_PATH_POINTS) + 0.5) / _PATH_POINTS
    points = (typical + shares[:, None, None] * apart.mean(dim=(2, 3))).requires_grad_()
    scores = score(points.flatten(0, 1))
    if scores.shape[1] > 1:  # what raises every class alike is evidence for none
        scores = scores - scores.mean(dim=1, keepdim=True)
    (slopes,) = torch.autograd.grad(scores.gather(1, outputs.repeat(_PATH_POINTS)[:, None]).sum(), points)
    return torch.einsum("nc,nchw->nhw", slopes.mean(dim=0), apart)
