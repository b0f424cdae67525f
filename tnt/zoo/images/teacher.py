"""The image teacher: a convolutional backbone from timm, averaged over the picture, and one linear layer."""

import math
import warnings
from typing import Any

import torch
from torch import nn

from tnt import settings
from tnt.errors import InputError, shown
from tnt.teacher.base import Dropout, Pass, Teacher, head
from tnt.teacher.inputs import Inputs, Squash
from tnt.training.learner import Batch
from tnt.zoo.images.pixels import IMAGES_AT_ONCE


class Backbone(nn.Module):
    """Pixels (n, size * size * 3) as bytes, to maps (n, channels, height, width)."""

    def __init__(self, name: str, weights: str = "random") -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to load image Python extension")  # torchvision's; Pillow decodes
            import timm

        super().__init__()
        if not timm.is_model(name):
            raise InputError(f"Setting images.backbone is {shown(name)}, which timm lacks. See timm.list_models().")
        source: Any = {} if weights in ("random", "pretrained") else {"pretrained_cfg_overlay": {"file": weights}}
        try:
            network: Any = timm.create_model(name, pretrained=weights != "random", num_classes=0, **source)
        except Exception as error:  # the hub, its HTTP client and torch share no base class
            raise InputError(
                f"Cannot get the weights of {name}: {repr(error)[:200]}. "
                "Choose another images.backbone, or set images.weights to a file of weights or to random."
            ) from None
        self.channels = int(network.num_features)
        for tensor in network.state_dict().values():
            # Weight decay leaves dead channels so near zero that a CPU takes eight times as long over the network.
            tensor[tensor.abs() < 1e-12] = 0
        self.network = network
        self.eval()

    def train(self, mode: bool = True) -> "Backbone":
        # Batch statistics would differ from worker to worker, and a few images would spoil ImageNet's.
        return super().train(False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        size, about = math.isqrt(pixels.shape[1] // 3), self.network.pretrained_cfg
        x = pixels.view(-1, size, size, 3) / 255
        x = (x - x.new_tensor(about["mean"])) / x.new_tensor(about["std"])
        maps: torch.Tensor = self.network.forward_features(x.permute(0, 3, 1, 2))
        if maps.ndim != 4 or maps.shape[1] != self.channels:
            raise InputError("Setting images.backbone must name a convolutional network, such as densenet121.")
        return maps


class ImageTeacher(Teacher):
    reads = ("signal",)

    def __init__(self, inputs: Inputs, config: settings.Teacher) -> None:
        super().__init__(inputs, config)
        self.backbone = Backbone(inputs.backbone) if inputs.backbone else None
        self.squash, self.dropout = Squash(inputs.standard), Dropout(config.dropout)
        self.head = head(inputs.standard.shape[1], inputs)
        if self.backbone:
            self.rows_at_once = IMAGES_AT_ONCE

    def top(self, result: Pass) -> torch.Tensor:
        return torch.as_tensor(self.squash(result.hidden[0]))

    def from_pooled(self, pooled: torch.Tensor) -> torch.Tensor:
        # Adam moves every weight alike, so without the factor a wide layer would overshoot within a few steps.
        return torch.as_tensor(self.head(self.dropout(self.squash(pooled)) * 8 / math.sqrt(pooled.shape[1])))

    def run(self, batch: Batch) -> Pass:
        signal = batch["signal"]
        pooled = self.backbone(signal).mean(dim=(2, 3)) if self.backbone else signal.view(torch.float32)
        return Pass(self.from_pooled(pooled), [pooled], pooled.new_zeros(len(pooled)))

    def parameter_groups(self) -> list[dict[str, Any]]:
        rate, tuned = self.config.learning_rate, list(self.backbone.parameters()) if self.backbone else []
        return [{"params": list(self.head.parameters()), "lr": rate}, {"params": tuned, "lr": rate / 50}]
