"""Lists what TNT offers to programs: names, arguments, commands, flags and settings."""

import dataclasses
import inspect
import json
import typing

import typer.main

import tnt
import tnt.sklearn
import tnt.spark
from tnt import settings
from tnt.cli.main import app


def _arguments(function):
    """Each argument as `name`, `name=default` or, if it is keyword-only, with a leading `*`."""
    return [
        "*" * (each.kind == each.KEYWORD_ONLY) + each.name + f"={each.default!r}" * (each.default is not each.empty)
        for each in inspect.signature(function).parameters.values()
    ]


def _members(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("tnt")]
    names = {name for base in own for name in [*vars(base), *vars(base).get("__annotations__", ())]}
    for name in sorted(name for name in names if not name.startswith("_") and not name.endswith("_request")):
        member = getattr(kind, name, None)
        yield name, _arguments(member) if inspect.isfunction(member) else []


def _python_names():
    from tnt.explain.paths import Path
    from tnt.explain.results import Explanation, ShapeFunction

    offered = {f"{m.__name__}.{name}": getattr(m, name) for m in (tnt, tnt.sklearn, tnt.spark) for name in m.__all__}
    offered |= {"Explanation": Explanation, "Path": Path, "Term": ShapeFunction}  # Methods of a model return these.
    for name, value in offered.items():
        is_called = inspect.isfunction(value) or name.startswith("tnt.sklearn")
        yield name, _arguments(value) if is_called else []
        if inspect.isclass(value):
            yield from ((f"{name}.{member}", arguments) for member, arguments in _members(value))


def _choices(hint):
    """The values of a `Literal`, which may be optional."""
    if isinstance(hint, str):
        return [hint]
    return [choice for inner in typing.get_args(hint) for choice in _choices(inner)]


def _commands():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        positional = [each.name for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each.param_type_name == "option"]
        flags = {flag: "required" if each.required else repr(each.default) for each in options for flag in each.opts}
        hints = typing.get_type_hints(command.callback)
        choices = {each.opts[0]: found for each in options if (found := _choices(hints[each.name]))}
        yield name, {"arguments": positional, "flags": flags, "choices": choices}


def public_interface():
    defaults = settings.flatten(dataclasses.asdict(settings.resolve()))
    defaults.pop("given", None)
    found = {"python": dict(_python_names()), "commands": dict(_commands()), "settings": defaults}
    return json.loads(json.dumps(found))
