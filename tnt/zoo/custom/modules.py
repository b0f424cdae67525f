"""A user's own torch module in a slot: `Class(width, outputs)`, whose `forward` maps (n, width) to (n, outputs)."""

import hashlib
import pkgutil
import sys
import uuid
from pathlib import Path

import torch
from torch import nn

from tnt.errors import InputError


def own_class(name: str) -> type[nn.Module]:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import {name} ({error}). Put it on PYTHONPATH, on every node.") from None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"{name} must be a subclass of torch.nn.Module, to be built as Class(width, outputs).")
    return found


def source_digest(name: str) -> str:
    """Changes with the file that defines the class. One from a notebook has no file, and is new each time."""
    path = Path(getattr(sys.modules[own_class(name).__module__], "__file__", None) or "")
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else uuid.uuid4().hex


class Own(nn.Module):
    def __init__(self, name: str, width: int, outputs: int) -> None:
        super().__init__()
        self.name, self.outputs = name, outputs
        try:
            self.module = own_class(name)(width, outputs)
        except TypeError as error:
            raise InputError(f"{name} cannot be built as Class(width, outputs): {error}") from None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.training and len(x) == 1:  # an epoch's last batch, which batch normalisation would refuse
            return self.forward(x.expand(2, -1))[:1]
        scores: torch.Tensor = self.module(x)
        if scores.shape != (len(x), self.outputs):  # it would broadcast, and train on nonsense
            raise InputError(f"{self.name} gave the shape {tuple(scores.shape)}, not (rows, {self.outputs}).")
        return scores
