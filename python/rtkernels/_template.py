"""Kernel templates of your own, with the library's cache, manifests, bundles, freezing and tuner."""

import dataclasses
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast

from rtkernels import _native
from rtkernels._types import Config, Error, ErrorKind, Launch

_NativeGeometry = Callable[[dict[str, int]], tuple[int, int]]

_LAUNCH_KEYWORDS = frozenset(Launch.__annotations__)

# The library refers to a geometry only weakly. It calls one through its Template, or else by the template's name.
_geometries: dict[str, _NativeGeometry] = {}


class Choice(Mapping[str, int]):
    """What a launch's geometry may depend on.

    `choice[name]` is a size, a constant, a field of the config, the bytes of a type variable's element, the shared
    memory of a tensor map's tile, `wave_size`, `multiprocessors` or `max_sms`.
    """

    def __init__(self, values: Mapping[str, int]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> int:
        if name not in self._values:
            raise KeyError(f"the template has nothing named {name!r}; it has {', '.join(self._values)}")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Choice({self._values})"

    def tiles(self, size: str, side: str) -> int:
        """How many tiles of the second cover the first: `choice.tiles("n", "block_n")`."""
        if self[side] < 1:
            raise ValueError(f"{side} is {self[side]}, so no number of such tiles covers {size}")
        return -(-self[size] // self[side])


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The grid of one launch."""

    blocks: int = 0
    """On the CPU: tasks."""
    shared_bytes: int = 0
    """The dynamic shared memory of each block."""


class Template:
    """A kernel from C++ source, which is compiled when it is first called. Its problems begin "user.<name>".

    `name` is that of the function template in the sources, one of which may be left out. `file` is what compile errors
    call them. `arguments` are declarations such as "x: in dtype[m, n]", "alpha: f32" or "unroll: const". `space` is
    what the tuner tries, and its first config is the default. `geometry` must depend on nothing but its `Choice`, since
    its answers are remembered.

    The template takes the name from any earlier one, unless `replace` is false, which makes that an error. The earlier
    object still runs its own source.
    """

    def __init__(
        self,
        *,
        name: str,
        file: str | os.PathLike[str] = "",
        gpu_source: str = "",
        cpu_source: str = "",
        arguments: Iterable[str],
        space: Iterable[Config] = (),
        geometry: Callable[[Choice], Geometry],
        replace: bool = True,
    ) -> None:
        lines = [arguments] if isinstance(arguments, str) else arguments
        texts = (
            _text("name", name),
            _text("file", os.fspath(file)),
            _text("gpu_source", gpu_source),
            _text("cpu_source", cpu_source),
            "\n".join(_text("an argument", line) for line in lines),
        )
        configs = [_fields(config) for config in space]
        function = self._geometry = _for_native(name, geometry)
        self._op = _native.register_template(*texts, configs, function, bool(replace))
        _geometries[name] = function
        self.name = name
        self._definition = (texts, configs)
        self._names = tuple(parameter.name for parameter in self._op.parameters)
        self._optional = tuple(parameter.name for parameter in self._op.parameters if parameter.optional)

    def __call__(self, /, *arguments: object, **keywords: Any) -> None:
        """Launches the kernel. The arguments go in the order of their declarations, or by their names.

        `stream`, `config`, `max_sms` and `pdl` are always the launch's.
        """
        if not _LAUNCH_KEYWORDS.issuperset(keywords):
            arguments, keywords = self._in_order(arguments, keywords)
        _native.call(self._op, arguments, cast(Launch, keywords))

    def _in_order(
        self, arguments: tuple[object, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """All the arguments, with None for those that are left out, and the launch's keywords."""
        later = self._names[len(arguments) :]
        launch = {name: value for name, value in keywords.items() if name in _LAUNCH_KEYWORDS}
        for name in keywords:
            if name not in launch and name not in later:
                fault = "multiple values for" if name in self._names else "an unexpected keyword argument"
                raise TypeError(f"user.{self.name} got {fault} {name!r}")
        for name in later:
            if name not in self._optional and (name in launch or name not in keywords):
                raise TypeError(f"user.{self.name} is missing its argument {name!r}")
        return (*arguments, *[None if name in launch else keywords.get(name) for name in later]), launch

    def __repr__(self) -> str:
        return f"<rtkernels.Template {self.name}({', '.join(self._names)})>"


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"Template: {what} is a {type(value).__name__}; it must be a str")
    if any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in set(value)):
        raise Error(
            ErrorKind.invalid_argument, f"Template: {what} has a zero byte or a surrogate; it must be UTF-8 text"
        )
    return value


def _integer(what: str, value: int, bits: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{what} is {value!r}; it must be an int")
    if operator.index(value).bit_length() >= bits:
        raise Error(ErrorKind.invalid_argument, f"{what} is {value}; it must fit in {bits} bits")
    return operator.index(value)


def _fields(config: object) -> list[int]:
    if not isinstance(config, Config):
        raise TypeError(f"Template: space has {config!r}; it takes rtkernels.Config")
    return [_integer(f"Template: {f.name}", getattr(config, f.name), 32) for f in dataclasses.fields(Config)]


def _for_native(name: str, geometry: Callable[[Choice], Geometry]) -> _NativeGeometry:
    if not callable(geometry):
        raise TypeError(f"Template: geometry is {geometry!r}; it must be a function from a Choice to a Geometry")

    def answer(values: dict[str, int]) -> tuple[int, int]:
        made = geometry(Choice(values))
        if not isinstance(made, Geometry):
            raise TypeError(f"user.{name}: its geometry returned {made!r}; it must return an rtkernels.Geometry")
        return (
            _integer(f"user.{name}: blocks", made.blocks, 64),
            _integer(f"user.{name}: shared_bytes", made.shared_bytes, 64),
        )

    return answer
