"""What a function of the user's can reach in Python: globals, closures, helpers and attributes."""

import functools
import sys
import types
import zlib
from collections.abc import Iterator, Mapping

import numpy as np

_LIBRARIES = sys.stdlib_module_names | {
    *("jax", "jaxlib", "jaxca", "jaxca_kernels", "equinox", "optax"),
    *("numpy", "scipy", "pandas", "xarray", "networkx"),
}
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)


class References:
    """Follows only the attributes that the code names, and stops at the code of libraries.

    Tracing is what tells whether code has changed. This only finds what tracing cannot see.
    """

    def __init__(self, source: object) -> None:
        #: Each function that was found, and the names that it uses.
        self.functions: dict[types.FunctionType, set[str]] = {}
        self.values: list[object] = []
        # By these, wrappers such as `jax.jit`, bound methods and `local_rule` hold a function.
        self._names = {"__call__", "__wrapped__", "__func__", "__self__", "function"}
        self._seen: set[int] = set()
        self._namespaces: list[Mapping[str, object]] = []
        pending = [source]
        while pending:
            while pending:
                pending.extend(self._visit(pending.pop()))
            # A function found late may name an attribute of an object found early.
            pending = [
                namespace[name]
                for namespace in self._namespaces
                for name in sorted(self._names & namespace.keys())
                if id(namespace[name]) not in self._seen
            ]

    def snapshot(self) -> list[object]:
        """A value that changes whenever a number, a text or an array within reach does."""
        held = [
            [namespace[name] for name in sorted(self._names & namespace.keys())]
            for namespace in self._namespaces
        ]
        return [_summary(item) for group in (self.values, *held) for item in group]

    def _visit(self, item: object) -> list[object]:
        if isinstance(item, _PLAIN):
            self._seen.add(id(item))
            self.values.append(item)
            return []
        if id(item) in self._seen:
            return []
        self._seen.add(id(item))
        self.values.append(item)
        if isinstance(item, dict):
            return [*item, *item.values()]
        if isinstance(item, list | tuple | set | frozenset):
            return list(item)
        if isinstance(item, types.MethodType):
            return [item.__func__, item.__self__]
        if isinstance(item, functools.partial):
            return [item.func, item.args, item.keywords]
        if isinstance(item, property):
            return [item.fget]
        if isinstance(item, staticmethod | classmethod):
            return [item.__func__]
        self._namespaces.extend(_namespaces_of(item))
        return self._read_by(item) if isinstance(item, types.FunctionType) else []

    def _read_by(self, function: types.FunctionType) -> list[object]:
        if _is_library(function.__globals__.get("__name__")):
            return []
        names = self.functions[function] = set(_names_in(function.__code__))
        self._names |= names
        found = [function.__globals__[n] for n in sorted(names & function.__globals__.keys())]
        for cell in function.__closure__ or ():
            try:
                found.append(cell.cell_contents)
            except ValueError:  # the variable has no value yet
                continue
        return [*found, function.__defaults__, function.__kwdefaults__]


def _namespaces_of(item: object) -> list[Mapping[str, object]]:
    if isinstance(item, types.ModuleType):
        return [] if _is_library(item.__name__) else [vars(item)]
    classes = item.__mro__ if isinstance(item, type) else type(item).__mro__
    found: list[Mapping[str, object]] = [vars(c) for c in classes if not _is_library(c.__module__)]
    if not isinstance(item, type) and hasattr(item, "__dict__"):
        found.append(vars(item))
    return found


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _summary(item: object) -> object:
    if isinstance(item, _PLAIN):
        return repr(item)
    if isinstance(item, np.ndarray):
        return item.shape, zlib.crc32(item.tobytes())
    return id(item)
