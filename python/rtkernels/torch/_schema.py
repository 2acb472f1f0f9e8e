"""Derives an operator's schema from the library's description of the op.

Exported programs call an operator by its schema, so a released one may only gain arguments at its end. A schema holds
the parameters that are positional or required, then `launch`, and then the options, for which None means the default.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rtkernels import _native

_TYPES = {
    "tensor": "Tensor",
    "vectors": "Tensor[]",
    "integer": "SymInt",
    "flag": "bool",
    "real": "float",
    "choice": "str",
    "dtype": "str",
    "communicator": "SymInt",  # A graph holds only numbers and tensors, so it names a communicator by its key.
    "matrix": "str",
}

# The schemas of release 1.0 have options before `launch` too, up to these, and two names of their own.
_LAST_BEFORE_LAUNCH = {
    "transpose_quantize": "amax",
    "hadamard": "scale",
    "hadamard_quantize": "pow2",
    "quantize": "pow2",
    "all_reduce_rmsnorm": "scales",
}
_NAMES = {"communicator": "key", "op": "reduction"}


class Argument(NamedTuple):
    name: str
    type: str
    optional: bool = False
    has_default: bool = False
    read: bool = True
    written: bool = False
    unless: str | None = None
    """An output that defaults to this input. If that one is given, this one is only read."""

    def text(self, position: int) -> str:
        alias = f"(a{position}!)" if self.written else ""
        return f"{self.type}{alias}{'?' * self.optional} {self.name}{'=None' * self.has_default}"


ALGORITHM = Argument("algorithm", "str")
LAUNCH = Argument("launch", "SymInt[]")
TOKEN = Argument("token", "Tensor", read=False, written=True)


def arguments_of(op: _native.Op) -> list[Argument]:
    parameters = op.parameters
    last = _LAST_BEFORE_LAUNCH.get(op.name)
    leading = 1 + max(at for at, p in enumerate(parameters) if not (p.keyword and p.optional) or p.name == last)
    stands_in_for = {parameter.defaults_to: parameter.name for parameter in parameters}

    def argument(at: int, parameter: _native.Parameter) -> Argument:
        return Argument(
            _NAMES.get(parameter.name, parameter.name),
            _TYPES[parameter.kind],
            optional=at >= leading or (parameter.kind == "tensor" and parameter.optional),
            has_default=at >= leading,
            read=parameter.access in ("read", "updated"),
            written=parameter.access != "read" or at in stands_in_for,
            unless=stands_in_for.get(at) if parameter.access == "read" else None,
        )

    own = [argument(at, parameter) for at, parameter in enumerate(parameters)]
    how_to_launch = [ALGORITHM, LAUNCH] if parameters[0].kind == "communicator" else [LAUNCH]
    return own[:leading] + how_to_launch + own[leading:]


def out_of_place(arguments: Sequence[Argument]) -> list[Argument]:
    """The arguments of a call that gives every output which defaults to an input. Those inputs are then only read."""
    given = [argument.unless for argument in arguments]
    last_given = max(at for at, argument in enumerate(arguments) if argument.name in given)
    return [
        argument._replace(
            optional=argument.optional and argument.name not in given,
            has_default=argument.has_default and at > last_given,
            written=argument.written and not argument.unless,
            unless=None,
        )
        for at, argument in enumerate(arguments)
    ]


def writing_only(arguments: Sequence[Argument], written: Sequence[int]) -> list[Argument]:
    """The arguments of a call that writes those at these positions. Any other output is None, or is only read."""
    return [argument._replace(written=at in written) for at, argument in enumerate(arguments)]


def schema(name: str, arguments: Sequence[Argument], returns: str = "()") -> str:
    return f"{name}({', '.join(argument.text(at) for at, argument in enumerate(arguments))}) -> {returns}"
