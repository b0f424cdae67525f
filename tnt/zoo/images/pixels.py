"""Images as pixels, and a folder of them as a table."""

import io
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tnt import settings
from tnt.data.datasets import Examples, RowError
from tnt.data.files import Files, Piece
from tnt.data.listing import data_files
from tnt.errors import InputError, require, shown
from tnt.features.columns import Column
from tnt.kernels.compiled import spans
from tnt.runtime import storage

ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
IMAGES_AT_ONCE = 16
_FILES_AT_ONCE = 256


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
class Pixels:
    """Images as examples, with their pixels for a signal. The two ordinary columns serve to watch for drift and
    duplicates."""

    column: str
    size: int

    @property
    def names(self) -> list[str]:
        return [self.column]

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

    def examples(self, table: pa.Table) -> Examples:
        signal, looks = np.empty((len(table), self.signal_bytes), np.uint8), np.empty((2, len(table)))
        for first, stop in spans(len(table), IMAGES_AT_ONCE):
            found = self.pixels(table, first, stop)
            signal[first:stop], looks[:, first:stop] = self.signal(found), (found.mean(axis=1), found.std(axis=1))
        return Examples(pa.table(list(looks), [column.name for column in self.columns]), signal)


@dataclass(frozen=True)
class ImageFolder(Files):
    """A row for each image: `file` is its path below the root, and `label` the name of its own folder."""

    column: str = "image"
    others: tuple[str, ...] = ()  # files that are no images by their names

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema({"file": pa.large_string(), "label": pa.large_string(), self.column: pa.large_binary()})

    @property
    def notes(self) -> list[str]:
        kinds, count = ", ".join(ENDINGS), len(self.others)
        return [
            f"Files that end in none of {kinds} are left out: {count:,}, such as {path}." for path in self.others[:1]
        ]

    def pieces(self) -> list[Piece]:
        return [Piece(self.root, list(range(*span))) for span in spans(len(self.paths), _FILES_AT_ONCE)]

    def _row(self, path: str) -> dict[str, str | bytes | None]:
        content, name = storage.read(path), path[len(self.root) + 1 :] or posixpath.basename(path)
        try:
            pixels(content, 1)  # only here is the file's name known
        except ValueError as error:
            raise InputError(f"Cannot read the image {path}: {error}. Replace or remove it.") from None
        return {"file": name, "label": posixpath.basename(posixpath.dirname(name)) or None, self.column: content}

    def cells(self, piece: Piece, names: list[str], empty_rows: bool = False) -> Iterator[pa.RecordBatch]:
        rows = [self._row(self.paths[i]) for i in piece.row_groups or ()]
        yield pa.RecordBatch.from_pylist(rows, self.schema).select(names)

    def whole_files(self) -> list[Piece]:
        return self.pieces()


def find(path: str, format: str | None, config: settings.Input, column: str | None) -> Files:
    """With an image `column`, a folder that holds images is read as such, and its other files are left out."""
    root = storage.absolute(path)
    wanted = column is not None and format in (None, "images") and storage.exists(root)
    found = data_files(root) if wanted else []
    paths = [each for each in found if each.lower().endswith(ENDINGS)]
    if paths:
        require("images", "Reading images", "PIL")
        return ImageFolder(
            root, paths, "images", config, column=str(column), others=tuple(sorted(set(found) - set(paths)))
        )
    if format == "images":
        raise InputError(f"There are no images in {path}." if column else "This model or pipeline reads no images.")
    return Files.find(path, format, config)
