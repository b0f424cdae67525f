"""Torch modules as a user would write them, for the slots of a pipeline."""

from torch import nn


class Tiny(nn.Sequential):
    def __init__(self, width, outputs):
        super().__init__(nn.Linear(width, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, outputs))


class Flat(Tiny):
    def forward(self, x):
        return super().forward(x)[:, 0]
