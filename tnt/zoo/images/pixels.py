"""Images as pixels."""

import io
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from tnt.data.datasets import Dataset, Featurizer, RowError
from tnt.errors import InputError, shown
from tnt.features.columns import Column
from tnt.kernels.compiled import spans

IMAGES_AT_ONCE = 16


def pixels(content: bytes | None, size: int) -> np.ndarray:
    """(size, size, 3) uint8, upright and stretched to a square. A ValueError says why it is no image."""
    from PIL import Image, ImageOps

    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(content or b"")))
        if image.mode.startswith("I;16"):  # converting would clip it at 255
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise ValueError("its pixels have 32 bits, and no fixed range")
        return np.array(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))
    except Image.UnidentifiedImageError:
        raise ValueError("it is in no known image format" if content else "it is empty") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(str(error)) from None


@dataclass(frozen=True)
class Pixels(Featurizer):
    """Images as examples, with their pixels for a signal. The two ordinary columns serve to watch for drift and
    duplicates."""

    part_type = "pixels"
    packages: ClassVar[tuple[str, ...]] = ("pillow",)

    column: str
    size: int

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"column": self.column, "size": self.size}, {}

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(about["column"], about["size"])

    @property
    def image_column(self) -> str:
        return self.column

    def thumbnail(self, contents: list[bytes]) -> bytes:
        from PIL import Image

        out = io.BytesIO()
        Image.fromarray(np.mean([pixels(each, 224) for each in contents], axis=0).astype(np.uint8)).save(out, "JPEG")
        return out.getvalue()

    @property
    def columns(self) -> list[Column]:
        return [Column(f"{self.column} ({what})", "number") for what in ("brightness", "contrast")]

    @property
    def signal_bytes(self) -> int:
        return 3 * self.size**2

    @property
    def raw(self) -> list[Column]:
        return [Column(self.column, "category")]  # Of the three kinds, this is the one whose cells are left alone.

    def signal(self, found: np.ndarray) -> np.ndarray:
        return found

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

    def dataset(self, table: pa.Table) -> Dataset:
        signal, looks = np.empty((len(table), self.signal_bytes), np.uint8), np.empty((2, len(table)))
        for first, stop in spans(len(table), IMAGES_AT_ONCE):
            found = self.pixels(table, first, stop)
            signal[first:stop], looks[:, first:stop] = self.signal(found), (found.mean(axis=1), found.std(axis=1))
        return Dataset(pa.table(list(looks), [column.name for column in self.columns]), signal)
