"""Opening a stored model."""

from tnt.model import folders
from tnt.model.model import Model
from tnt.model.saved import Files


def load(path: str) -> Model:
    return folders.read_current(Model, path)


def from_files(files: Files, where: str) -> Model:
    """Pickles name this function, so it must keep its place and its arguments."""
    return Model._from_files(files, where)
