"""A folder of images as a table."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from tnt import settings
from tnt.data.files import Files, Piece
from tnt.data.listing import data_files
from tnt.errors import InputError, require
from tnt.kernels.compiled import spans
from tnt.runtime import storage
from tnt.zoo.images.pixels import pixels

ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_FILES_AT_ONCE = 256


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
