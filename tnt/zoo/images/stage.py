"""Preparing a table of images, and telling their teacher what it will read."""

import dataclasses
import hashlib
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tnt.data.datasets import numbered
from tnt.data.files import Files, Piece
from tnt.data.writers import part_path
from tnt.errors import InputError, require
from tnt.features.scaling import standard_of
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.preparation.roles import Roles
from tnt.pipeline.preparation.statistics import (
    CARRIED,
    labelled_rows,
    numbered_pieces,
    read_roles,
)
from tnt.pipeline.prepare import Converted, Tables
from tnt.runtime import shards
from tnt.runtime.engine import Engine
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.settings import Settings
from tnt.zoo.images.pixels import Pixels

if TYPE_CHECKING:
    from tnt.teacher.inputs import Inputs
    from tnt.training.learner import Weights
    from tnt.zoo.images.features import Images

_STANDARD_ROWS = 5000
_IMAGES_A_FILE = 256


def image_examples(images: Pixels, roles: Roles, batch: pa.RecordBatch) -> pa.Table:
    table = pa.Table.from_batches([batch])
    made = images.dataset(table)
    wide = made.table.append_column(CARRIED + "signal", shards.to_arrow(np.asarray(made.signal)))
    wide = wide.append_column(CARRIED + "image", table[images.column].cast(pa.large_binary()))  # for the report
    for name in [name for name in roles.used if name != images.column]:
        wide = wide.append_column(name, table[name])
    return wide


def _write_images(engine: Engine, files: Files, roles: Roles, images: Shared[Pixels], out: str) -> None:
    def write(job: tuple[int, Piece]) -> None:
        first, piece = job
        batches: Iterator[pa.RecordBatch] = (
            batch.slice(start, _IMAGES_A_FILE)
            for batch in read_roles(files, piece, roles)
            for start in range(0, len(batch), _IMAGES_A_FILE)
        )
        for table in numbered(partial(image_examples, images.get(), roles), batches, first):
            shards.write_table(part_path(out, first), table)
            first += len(table)

    engine.map(write, numbered_pieces(engine, files, roles.label))


def check(given: Settings) -> None:
    require("images", "Reading images", "timm", "PIL")
    if (given.images.size or 32) < 32:
        raise InputError("Setting images.size must be at least 32 for a network.")


def _plan(column: str, settings: Settings) -> tuple[Pixels, str]:
    """The featurizer, and a text that changes whenever it does."""
    if not settings.models.needs_images:
        plain = Pixels(column, settings.images.size or 32)
        return plain, repr(plain)
    from tnt.zoo.images.features import Images

    images = Images.fetch(column, settings.images, settings.seed)
    return images, repr(images) + hashlib.sha256(b"".join(map(np.ndarray.tobytes, images.weights.values()))).hexdigest()


def convert(run: Run, roles: Roles, tables: Tables) -> Converted:
    settings = run.settings
    for (_, counts), what in zip(tables, ("data", "test data"), strict=False):
        labelled_rows(counts, roles.label, settings.input, what)
    images, described = _plan(str(roles.image), settings)

    def write(folder: str, _: Update) -> None:
        shared = Shared.write(f"{folder}/_images.safetensors", images)
        for i, (files, _counts) in enumerate(tables):
            _write_images(run.engine, files, roles, shared, f"{folder}/{i}")

    content = [counts.fingerprint for _, counts in tables], roles.used, settings.columns, settings.input
    run.stage("examples", (content, described), write)
    carried = {"signal": images.signal_bytes, "image": images.size**2}
    return Converted(images, roles.of_examples(images.columns, carried), [])


def describe_signal(
    inputs: "Inputs", run: Run, encoded: Encoded, images: "Images"
) -> tuple["Inputs", dict[str, "Weights"]]:
    """Also gives the weights that the teacher's backbone starts from, if it has one to tune."""
    channels, train = images.network.channels, encoded.split("train")
    if not images.tune:
        pooled = shards.sample(run.work, train, ["signal"], _STANDARD_ROWS)["signal"].view(np.float32)
        return dataclasses.replace(inputs, standard=standard_of(pooled.reshape(-1, channels))), {}
    import torch

    pixels = torch.tensor(shards.sample(run.work, train, ["signal"], 64)["signal"])
    with torch.no_grad():
        pooled = torch.cat([images.network(part).mean(dim=(2, 3)) for part in pixels.split(16)]).numpy()
    # Tuning can wake a channel that starts out flat, so all share one scale.
    shared = np.array([pooled.mean(axis=0), np.full(channels, pooled.std(axis=0).mean() or 1)])
    return dataclasses.replace(inputs, standard=shared, backbone=images.backbone), {"backbone": images.weights}
