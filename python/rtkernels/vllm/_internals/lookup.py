"""Finds vLLM's names, and checks that they still are what they were."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

Layer = Any  # One of vLLM's modules.


def find(path: str) -> Any:
    module, name = path.split(":")
    return getattr(importlib.import_module(f"vllm.{module}"), name)


def check_parameters(function: Callable[..., Any], *names: str) -> None:
    found = tuple(name for name in inspect.signature(function).parameters if name != "self")
    if found != names:
        raise TypeError(f"{function.__qualname__} takes {found}, and not {names}")


def is_exactly(thing: object, *class_names: str) -> bool:
    """A subclass may compute something else."""
    return type(thing).__name__ in class_names and type(thing).__module__.startswith("vllm.")


def type_of_layer_names() -> str:
    """For the schema of an operator. It depends on the release of PyTorch."""
    from torch._library.opaque_object import get_opaque_type_name

    found = find("utils.torch_utils:LayerNameType")
    return "str" if found is str else str(get_opaque_type_name(found))


def plain_name(layer_name: Any) -> str:
    return str(getattr(layer_name, "value", layer_name))
