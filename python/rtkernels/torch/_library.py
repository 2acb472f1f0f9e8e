"""Registers every named op of the library as `torch.ops.rtkernels.<name>`, and calls it by the shortest way."""

import itertools
from collections.abc import Sequence
from types import NoneType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from rtkernels import _native
from rtkernels._communicator import from_key
from rtkernels._types import Error, ErrorKind
from rtkernels.torch._defaults import AsExported
from rtkernels.torch._exponents import restored
from rtkernels.torch._launch import DEFAULTS, LENGTH
from rtkernels.torch._matrices import matrix_named
from rtkernels.torch._ordering import begin_collective, end_collective
from rtkernels.torch._schema import ALGORITHM, LAUNCH, TOKEN, Argument, arguments_of, out_of_place, schema, writing_only
from rtkernels.torch._staging import Staging
from rtkernels.torch._writers import define_writer, is_observed

_ORDINARY_TYPES = frozenset({Tensor, torch.nn.Parameter, list, int, float, bool, str, NoneType})


class Operator:
    """One op's kernels. Each takes the schema's arguments in order, and those at the end may be missing."""

    def __init__(self, op: _native.Op) -> None:
        arguments = self._arguments = arguments_of(op)
        at = self._at = {argument.name: position for position, argument in enumerate(arguments)}
        self._op, self._as_exported = op, AsExported(at).__call__
        self._launch_at = arguments.index(LAUNCH)
        self._matrix_at, self._width_at = at.get("matrix", len(arguments)), at.get("width", len(arguments))
        self._is_collective = ALGORITHM in arguments
        self._outputs = [(at[a.name], at[a.unless] if a.unless else len(arguments) + 1) for a in arguments if a.written]
        self._lists = [at[a.name] for a in arguments if a.type == "Tensor[]"]
        self._overload = self._register(op.name, arguments)

        # A schema cannot say that `residual` is written only if `residual_out` is left out, and PyTorch fails on a
        # subgraph in which an output is None. So a traced call takes an operator that declares just what it writes.
        self._by_outputs: dict[tuple[int, ...], Any] = {}
        optional = [position for position, _ in self._outputs if arguments[position].optional]
        for given in itertools.product([None, True], repeat=len(optional)):
            pattern = dict(zip(optional, given, strict=True))
            written = self._written_at([pattern.get(position, True) for position in range(len(arguments))])
            if written and written not in self._by_outputs:
                name = f"{op.name}_to_{'_'.join(arguments[position].name for position in written)}"
                self._by_outputs[written] = self._register(name, writing_only(arguments, written))
        if any(argument.unless for argument in arguments):
            self._register(f"{op.name}_out_of_place", out_of_place(arguments))  # Exported programs call it.
        if self._is_collective:
            self._in_order = self._register(f"{op.name}_in_order", [*arguments, TOKEN])

    def _register(self, name: str, arguments: Sequence[Argument]) -> Any:
        return define_writer(
            name,
            schema(name, arguments),
            op=self._op.name,
            run=lambda *values: self._run(self._as_exported(values)),
            written=lambda values: [values[at] for at in self._written_at(values)],
            read=lambda values: [value for own, value in zip(self._arguments, values, strict=False) if own.read],
            named=lambda values: zip([argument.name for argument in arguments], values, strict=False),
            lists=self._lists,
            functionalise=None if TOKEN in arguments else self._functionalise,
        )

    def call(self, *values: Any) -> None:
        """Does what `torch.ops.rtkernels.<name>` does, without the dispatcher if that has no part to play."""
        if is_observed() or not self._has_ordinary_types(values):
            self._dispatch(values)
            return
        try:
            return self._run(values)
        except Error as error:
            if error.kind is not ErrorKind.invalid_argument:
                raise
        # Nothing has been written. PyTorch knows what to do with a meta tensor or a negated view, and for an argument
        # that is truly bad the error comes again.
        self._dispatch(values)

    def _dispatch(self, values: Sequence[Any]) -> None:
        overload = self._overload
        if torch.compiler.is_compiling():
            overload = self._by_outputs.get(self._written_at(values), overload)
        overload(*values)

    def _functionalise(self, mode: Any, operator: Any, types: Any, values: Sequence[Any], keywords: Any) -> None:
        staging = Staging(mode, self._arguments, values, self._written_at(values))
        if self._is_collective:
            with mode:
                token = begin_collective(values[1])
            mode.__torch_dispatch__(self._in_order, types, (*staging.values, token), keywords)
            with mode:
                end_collective(token)
        else:
            overload = self._by_outputs.get(self._written_at(staging.values), operator)
            mode.__torch_dispatch__(overload, types, tuple(staging.values), keywords)
        staging.put_back()

    def _has_ordinary_types(self, values: Sequence[Any]) -> bool:
        for at in self._lists:
            if at < len(values) and values[at] and not _ORDINARY_TYPES.issuperset(map(type, values[at])):
                return False
        return _ORDINARY_TYPES.issuperset(map(type, values))

    def _run(self, values: tuple[Any, ...]) -> None:
        at = self._launch_at
        launch: Any = {} if values[at] == DEFAULTS else values[at]
        if len(launch) == LENGTH + 1:
            self._run(restored(values, at))
        elif self._is_collective:
            own = (from_key(values[0])._open(), *values[1 : at - 1])
            _native.call(self._op, own, launch, values[at - 1])
        elif len(values) > self._matrix_at and values[self._matrix_at] is not None:
            found = list(values)
            found[self._matrix_at] = matrix_named(values[self._matrix_at], values[self._width_at])
            _native.call(self._op, (*found[:at], *found[at + 1 :]), launch)
        else:
            _native.call(self._op, values[:at] + values[at + 1 :], launch)

    def _written_at(self, values: Sequence[Any]) -> tuple[int, ...]:
        count = len(values)
        return tuple(
            [
                at
                for at, unless in self._outputs
                if at < count and values[at] is not None and (unless >= count or values[unless] is None)
            ]
        )


# A compiler cannot see writes through a table of addresses. A user's template has a dot in its name.
operators = SimpleNamespace(
    **{op.name: Operator(op).call for op in _native.ops() if op.name != "grouped_transpose" and "." not in op.name}
)
