"""Images as pixels, and a folder of them as a table."""

import io
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tnt import settings, storage
from tnt.compiled import spans
from tnt.errors import InputError, require
from tnt.sources.files import Files, Piece, data_files

ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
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

    def read(self, piece: Piece, names: list[str]) -> Iterator[pa.RecordBatch]:
        rows = [self._row(self.paths[i]) for i in piece.row_groups or ()]
        yield pa.RecordBatch.from_pylist(rows, self.schema).select(names)

    def batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        for piece in self.pieces():
            yield from self.read(piece, names)


def find(path: str, format: str | None, config: settings.Input, column: str | None) -> Files:
    """With an image `column`, a folder that holds images is read as such, and its other files are left out."""
    root = storage.absolute(path)
    wanted = column is not None and format in (None, "images") and storage.exists(root)
    found = data_files(root) if wanted else []
    paths = [each for each in found if each.lower().endswith(ENDINGS)]
    if paths:
        require("images", "Reading images", "PIL")
        return ImageFolder(root, paths, "images", config, str(column), tuple(sorted(set(found) - set(paths))))
    if format == "images":
        raise InputError(f"There are no images in {path}." if column else "This model or pipeline reads no images.")
    return Files.find(path, format, config)
