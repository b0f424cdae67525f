"""Values in the work folder, as JSON and arrays in one safetensors file.

On a cluster that folder is shared storage, so reading a file of it must not run code, as unpickling would. An object
comes back by having its fields set, and only TNT's own classes can be named. An unpickler that is held to
those classes could still call them, and some import a module that they are given.
"""

import dataclasses
import importlib
import json
import sys
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from tnt.errors import InputError
from tnt.runtime import storage

_TREE = "tree"
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def _is_ours(kind: Any) -> bool:
    """A user's own task or predictor is a subclass of one of TNT's."""
    return isinstance(kind, type) and any(base.__module__.startswith("tnt.") for base in kind.__mro__)


class _FormWriter:
    """Gives each value a JSON form. All but the simplest are lists that start with their kind."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        # An object that is held twice is written once, and comes back as one. Keeping it here keeps its id its own.
        self._seen: dict[int, tuple[int, Any]] = {}

    def _array(self, values: np.ndarray) -> str:
        self.arrays[name := str(len(self.arrays))] = np.ascontiguousarray(values).reshape(values.shape)
        return name

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic) and not isinstance(value, str):
            return ["scalar", value.dtype.str, value.item()]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        form = self._form(value)
        self._seen[id(value)] = len(self._seen), value
        return form

    def _form(self, value: Any) -> list[Any]:
        kind = type(value)
        if isinstance(value, np.ndarray):
            return ["array", self._array(value)]
        if isinstance(value, bytes):
            return ["bytes", self._array(np.frombuffer(value, np.uint8))]
        if isinstance(value, pa.Array):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), pa.schema({"": value.type})) as writer:
                writer.write_batch(pa.record_batch([value], [""]))
            return ["arrow", self._array(np.frombuffer(sink.getvalue(), np.uint8))]
        if isinstance(value, dict):
            return ["dict", [[self(key), self(each)] for key, each in value.items()]]
        if kind in _COLLECTIONS.values():
            return [kind.__name__, [*map(self, value)]]
        if not _is_ours(kind):
            raise TypeError(f"A work file cannot hold a {kind.__name__}.")
        name = f"{kind.__module__}:{kind.__qualname__}"
        if hasattr(value, "_to_work_file"):
            return ["built", name, self(value._to_work_file())]
        if isinstance(value, tuple):
            return ["named tuple", name, [*map(self, value)]]
        # A dataclass may also hold what it has cached, which is left out.
        names = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else vars(value)
        return ["object", name, {each: self(getattr(value, each)) for each in names}]


def _class_named(name: str) -> Any:
    module, _, own = name.partition(":")
    is_part = module.startswith("tnt.") and "__" not in module
    kind = getattr(importlib.import_module(module) if is_part else sys.modules.get(module), own, None)
    if not _is_ours(kind):
        raise ValueError(f"{name} is no class of TNT's")
    return kind


class _FormReader:
    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self._arrays, self._seen = arrays, list[Any]()

    def __call__(self, form: Any) -> Any:
        match form:
            case ["scalar", dtype, value]:
                return np.dtype(dtype).type(value)
            case ["again", number]:
                return self._seen[number]
            case [*_]:
                self._seen.append(value := self._built(form))
                return value
        return form

    def _built(self, form: list[Any]) -> Any:
        match form:
            case ["array", name]:
                return np.require(self._arrays[name], requirements=["C", "A", "W"])
            case ["bytes", name]:
                return self._arrays[name].tobytes()
            case ["arrow", name]:
                array = pa.ipc.open_stream(pa.py_buffer(self._arrays[name])).read_next_batch().column(0)
                array.validate()
                return array
            case ["dict", pairs]:
                return {self(key): self(value) for key, value in pairs}
            case ["built", name, value]:
                return _class_named(name)._from_work_file(self(value))
            case ["named tuple", name, values]:
                return tuple.__new__(_class_named(name), map(self, values))
            case ["object", name, fields]:
                found = object.__new__(_class_named(name))
                vars(found).update({field: self(value) for field, value in fields.items()})
                return found
        return _COLLECTIONS[form[0]](map(self, form[1]))


def dumps(value: Any) -> bytes:
    writer = _FormWriter()
    tree = np.frombuffer(json.dumps(writer(value)).encode(), np.uint8)
    return bytes(safetensors.numpy.save(writer.arrays | {_TREE: tree}))


def read(path: str) -> Any:
    try:
        arrays = safetensors.numpy.load(storage.read(path))
        return _FormReader(arrays)(json.loads(arrays[_TREE].tobytes()))
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"The work file {path} is damaged ({error}). Remove its folder, and train again.") from None
