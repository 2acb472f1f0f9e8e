"""The Python package's public functions and classes, and every way in which each can be called."""

import dataclasses
import enum
import importlib
import inspect
import typing
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any

import rtkernels
from surface.compare import Description, in_both, losses

MODULES = ["rtkernels", "rtkernels.report", "rtkernels.torch", "rtkernels.torch.functional"]
PROTOCOLS = ["__enter__", "__exit__", "__dlpack__"]
NEVER_CONSTRUCTED = [rtkernels.Choice, rtkernels.Tensor, rtkernels.TensorLayout]  # By a user, that is.


def choices(annotation: Any) -> list[Any]:
    """The values of a Literal, also of one in a union."""
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in choices(part)]


def parameters(function: Callable[..., Any]) -> Description:
    """Each key is something that a caller may rely on, so a parameter that becomes more lenient only gains keys."""
    described: Description = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            (keywords,) = typing.get_args(parameter.annotation)
            described |= {name: {"keyword": True, "optional": True} for name in sorted(keywords.__optional_keys__)}
            described |= {name: {"keyword": True} for name in sorted(keywords.__required_keys__)}
        elif parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            described["*" if parameter.kind is Parameter.VAR_POSITIONAL else "**"] = {"optional": True}
        else:
            about = described[parameter.name] = {}
            if parameter.kind is not Parameter.KEYWORD_ONLY:
                about["position"] = position
            if parameter.kind is not Parameter.POSITIONAL_ONLY:
                about["keyword"] = True
            if parameter.default is not Parameter.empty:
                about |= {"optional": True, "default": repr(parameter.default)}
            if values := choices(parameter.annotation):
                about["choices"] = values
    return described


def entries(name: str, value: Any) -> Iterator[tuple[str, Description]]:
    """The description of a value and, if it is a class, of each of its own methods."""
    if not inspect.isclass(value):
        yield name, {"parameters": parameters(value)} if callable(value) else {}
    elif issubclass(value, enum.Enum):
        yield name, {"values": {member.name: member.value for member in value}}
    elif typing.is_typeddict(value):
        yield name, {"keys": sorted(value.__annotations__)}
    elif dataclasses.is_dataclass(value):
        yield name, {"fields": sorted(field.name for field in dataclasses.fields(value))}
    else:
        yield name, {} if value in NEVER_CONSTRUCTED else {"parameters": parameters(value)}
        for member in sorted(vars(value)):
            if member in PROTOCOLS or not member.startswith("_"):
                yield from entries(f"{name}.{member}", getattr(value, member))


def describe() -> Description:
    described: Description = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                described.update(entries(f"{module.__name__}.{name}", value))
    return described


def breaks(recorded: Description, today: Description) -> Iterator[str]:
    yield from losses(recorded, today)
    for name, old, new in in_both(recorded, today):
        for parameter, about in new.get("parameters", {}).items():
            if "parameters" in old and parameter not in old["parameters"] and "optional" not in about:
                yield f"{name} has a new parameter, {parameter}, with no default"
