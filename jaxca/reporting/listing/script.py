"""A script that makes some values again, with every definition and import that they need."""

import argparse
import base64
import dataclasses
import enum
import functools
import inspect
import io
import math
import os
import sys
import types
import typing
import zlib
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from pathlib import Path, PurePath

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from jaxca._support import checks
from jaxca.reporting.listing import definitions
from jaxca.reporting.listing.arguments import arguments, listed_arguments
from jaxca.reporting.listing.definitions import Definition, NoSource
from jaxca.rules import DerivativeRule, RateRule, StochasticRule, local_rule, pytrees
from jaxca.rules.custom import FunctionRule

# An array is written number by number up to this size, and beyond it as compressed bytes.
_MOST_NUMBERS = 512
_MOST_BYTES = 2**18
_MOST_CHARACTERS_TO_READ = 2**14
_SHORT_NAMES = {"numpy": "np", "jax.numpy": "jnp"}


class Script:
    """`expression(value)` gives Python for a value, and `text()` what must come before it.

    What comes from an installed library is imported, unless it is in the package `spell_out`. A
    script `for_reading` leaves out what it cannot write, where another raises NoSource.
    """

    def __init__(self, for_reading: bool = False, spell_out: str | None = None) -> None:
        self._for_reading = for_reading
        self._spell_out = spell_out
        self._imports: set[str] = set()
        self._statements: list[str] = []
        self._bound: dict[str, object] = {}
        #: The variables of which only some keys or members have been written.
        self._in_part: set[str] = set()

    def text(self) -> str:
        imports = sorted(self._imports, key=lambda line: (line.startswith("from"), line))
        return "\n\n".join(filter(None, ["\n".join(imports), *self._statements]))

    def expression(self, value: object) -> str:
        if isinstance(value, enum.Enum):
            return f"{self.expression(type(value))}[{value.name!r}]"
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self._array(value)
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if isinstance(value, bool | int | float | complex | str | bytes | range | slice | None):
            return repr(value)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return self.call(type(value), *value)
        if isinstance(value, tuple | list | set | frozenset):
            return self._collection(value)
        if typing.get_origin(value) is not None:
            raise NoSource("an alias of a type cannot be written out")
        if value is os.environ:
            raise NoSource("the environment variables may hold passwords")
        if isinstance(value, Mapping):
            items = (f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items())
            return f"{{{', '.join(items)}}}"
        if isinstance(value, PurePath | Fraction | np.dtype):
            kind = next(kind for kind in (PurePath, Fraction, np.dtype) if isinstance(value, kind))
            return self.call(Path if kind is PurePath else kind, str(value))
        if isinstance(value, types.SimpleNamespace):
            return self.call(types.SimpleNamespace, **vars(value))
        if isinstance(value, functools.partial):
            return self.call(functools.partial, value.func, *value.args, **value.keywords)
        if isinstance(value, FunctionRule):
            return self._function_rule(value)
        if isinstance(value, eqx.Module) and not pytrees.is_piece_of_model(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return self.call(pytrees.restored, type(value), **fields)
        if inspect.ismethod(value):
            return f"{self.expression(value.__self__)}.{value.__name__}"
        if offered := self._in_library(value):
            module, name = offered
            if not _is_hidden(module):
                return self._module(module) + name
            self._reserve(name, value)
            self._imports.add(f"from {module} import {name}")
            return name
        if inspect.isclass(value):
            return self._define(value.__name__, value, definitions.of_class(value))
        if callable(value) and hasattr(value, "__wrapped__"):
            return self._wrapper(value)
        if inspect.isfunction(value):
            return self.function(value)
        if isinstance(value, pd.DataFrame):
            return self.call(type(value), {name: value[name].tolist() for name in value.columns})
        if isinstance(value, sparse.sparray | sparse.spmatrix):
            entries = value.tocoo()
            return self.call(sparse.coo_array, (entries.data, entries.coords), shape=value.shape)
        named = arguments(value)
        return self.call(type(value), *listed_arguments(value), **named)

    def call(self, function: object, /, *values: object, **named: object) -> str:
        listed = [*map(self.expression, values)]
        listed += [f"{name}={self.expression(value)}" for name, value in named.items()]
        return f"{self.expression(function)}({', '.join(listed)})"

    def function(self, function: types.FunctionType) -> str:
        """Write out a function, wherever it comes from."""
        found = definitions.of_function(function)
        if function.__code__.co_name != "<lambda>":
            return self._define(function.__code__.co_name, function, found)
        self._bind_all(found)
        return found.text

    def assign(self, name: str, expression: str) -> str:
        """Add a statement, and give the variable's name, which differs if `name` is taken."""
        while name in self._bound:
            name += "_"
        self._bound[name] = object()
        self._statements.append(f"{name} = {expression}")
        return name

    def _collection(self, value: tuple | list | set | frozenset) -> str:
        items = [self.expression(item) for item in value]
        if isinstance(value, tuple):
            return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
        if isinstance(value, list):
            return f"[{', '.join(items)}]"
        return f"{type(value).__name__}([{', '.join(sorted(items))}])"

    def _array(self, value: np.ndarray | np.generic | jax.Array) -> str:
        if np.ma.is_masked(value) or getattr(value.dtype, "kind", "") not in [*"biufcU"]:
            raise NoSource(f"an array is masked or has the type {value.dtype}")
        if isinstance(value, np.generic):
            return self.call(type(value), value.item())
        maker = jnp.array if isinstance(value, jax.Array) else np.array
        if 0 < value.size <= _MOST_NUMBERS:
            if getattr(value, "weak_type", False):
                return self.call(maker, value.tolist())
            return self.call(maker, value.tolist(), dtype=str(value.dtype))
        if self._for_reading:
            raise NoSource("an array is too long to read")
        file = io.BytesIO()
        np.save(file, value)
        packed = zlib.compress(file.getvalue())
        if len(packed) > _MOST_BYTES:
            raise NoSource(f"an array of {value.size:,} numbers is too large to print")
        text = self.call(base64.b64decode, base64.b64encode(packed).decode())
        steps: list[object] = [zlib.decompress, io.BytesIO, np.load]
        if isinstance(value, jax.Array):
            steps.append(maker)
        for step in steps:
            text = f"{self.expression(step)}({text})"
        return text

    def _function_rule(self, rule: FunctionRule) -> str:
        options = {
            "stochastic": isinstance(rule, StochasticRule) or None,
            "rates": isinstance(rule, RateRule) or None,
            "derivatives": isinstance(rule, DerivativeRule) or None,
            "default_step": getattr(rule, "default_step", None),
            "bound": rule.stated_bound,
            "reach": rule.reach if rule.reach > 1 else None,
            "fields": rule.fields or None,
            "counters": rule.counters,
        }
        given = {name: value for name, value in options.items() if value is not None}
        decorator = self.call(local_rule, states=list(rule.state_names) or rule.states, **given)
        text = f"{decorator}({self.expression(rule.function)})"
        values = [f"{name}={self.expression(value)}" for name, value in rule.parameters.items()]
        return f"{text}.with_parameters({', '.join(values)})" if values else text

    def _wrapper(self, value: Callable[..., object]) -> str:
        """A function that `jax.jit` or another decorator has wrapped."""
        inner = inspect.unwrap(value)
        if inspect.isfunction(inner) and definitions.has_decorators(inner):
            found = definitions.of_function(inner, decorated=True)
            return self._define(inner.__code__.co_name, value, found)
        if isinstance(value, jax.stages.Wrapped):
            return self.call(jax.jit, value.__wrapped__)  # type: ignore[attr-defined]
        name = self.expression(inner)
        raise NoSource(f"it is not known what the function {name} was wrapped in")

    def _define(self, name: str, value: object, found: Definition) -> str:
        if self._reserve(name, value):
            self._bind_all(found, itself=name)
            self._statements.append(found.text)
        return name

    def _bind_all(self, found: Definition, itself: str | None = None) -> None:
        for name, value in found.reads.items():
            if name == itself:
                continue
            try:
                self._bind(name, value, found)
            except NoSource:
                if not self._for_reading:
                    raise
                is_array = isinstance(value, np.ndarray | jax.Array) and value.ndim
                kind = checks.show(value) if is_array else f"<{type(value).__name__}>"
                self._bound[name] = value
                self._statements.append(f"{name} = ...  # {kind}")

    def _bind(self, name: str, value: object, found: Definition) -> None:
        """Make the variable `name` hold the value, or as much of it as the definition reads."""
        keys = found.keys.get(name)
        members = found.members.get(name)
        if inspect.ismodule(value) and self._is_library(value.__name__):
            self._import(value.__name__, name)
        elif inspect.ismodule(value):
            # The reader may not have this file.
            self._bind_members(name, value, members or found.attributes)
        elif offered := self._in_library(value):
            self._reserve(name, value)
            module, own_name = offered
            alias = "" if name == own_name else f" as {name}"
            self._imports.add(f"from {module} import {own_name}{alias}")
        elif self._bound.get(name, self) is value and name not in self._in_part:
            return
        # Settings may hold passwords or private data beside the numbers that the code reads.
        elif keys and isinstance(value, Mapping):
            parts = {f"{name}[{key!r}]": value[key] for key in keys if key in value}
            self._bind_parts(name, value, "{}", parts)
        elif members and self._is_record(value) and vars(value).keys() >= set(members):
            self._bind_members(name, value, members)
        else:
            text = self._readable(value)
            if text != name and (self._reserve(name, value) or name in self._in_part):
                self._in_part.discard(name)
                self._statements.append(f"{name} = {text}")

    def _bind_members(self, name: str, value: object, members: Iterable[str]) -> None:
        parts = {f"{name}.{each}": vars(value)[each] for each in members if each in vars(value)}
        self._bind_parts(name, value, self.call(types.SimpleNamespace), parts)

    def _bind_parts(self, name: str, value: object, empty: str, parts: dict[str, object]) -> None:
        if self._reserve(name, value):
            self._in_part.add(name)
            self._statements.append(f"{name} = {empty}")
        for target, part in parts.items():
            if self._bound.get(target, self) is not part:
                self._bound[target] = part
                self._statements.append(f"{target} = {self._readable(part)}")

    def _readable(self, value: object) -> str:
        text = self.expression(value)
        if self._for_reading and len(text) > _MOST_CHARACTERS_TO_READ:
            raise NoSource("a value is too long to read")
        return text

    def _is_record(self, value: object) -> bool:
        """Whether it is a namespace, or an object of one of the user's own classes."""
        if isinstance(value, types.SimpleNamespace | argparse.Namespace):
            return True
        is_own = not self._is_library(type(value).__module__)
        return is_own and hasattr(value, "__dict__") and not inspect.isclass(value)

    def _reserve(self, name: str, value: object) -> bool:
        """Take a name for a value. False if it already has that value."""
        if name in self._bound:
            if self._bound[name] is value:
                return False
            if not self._for_reading:
                raise NoSource(f"two different things are named {name}")
        self._bound[name] = value
        return True

    def _import(self, module: str, name: str) -> None:
        self._reserve(name, sys.modules.get(module))
        package, _, last = module.rpartition(".")
        if name == module:
            self._imports.add(f"import {module}")
        elif name == last:
            self._imports.add(f"from {package} import {last}")
        else:
            self._imports.add(f"import {module} as {name}")

    def _module(self, module: str) -> str:
        """Import a module, and give what goes before the names in it."""
        if module == "builtins":
            return ""
        if module in _SHORT_NAMES:
            self._import(module, _SHORT_NAMES[module])
            return f"{_SHORT_NAMES[module]}."
        package = module.partition(".")[0]
        self._reserve(package, sys.modules[package])
        self._imports.add(f"import {module}")
        return f"{module}."

    def _in_library(self, value: object) -> tuple[str, str] | None:
        """The shortest public module of a library that offers the value, and its name there."""
        name = getattr(value, "__name__", None)
        home = getattr(value, "__module__", None) or type(value).__module__
        if not isinstance(name, str) or not self._is_library(home):
            return None
        package = home.partition(".")[0].lstrip("_")
        name = name.rpartition(".")[2]
        public = [m for m in list(sys.modules) if m.partition(".")[0] == package and "._" not in m]
        for module in [*sorted(public, key=lambda m: (m.count("."), m)), home]:
            names = vars(sys.modules[module])
            offered = name in names.get("__all__", ()) or name in names
            if offered and getattr(sys.modules[module], name) is value:
                return module, name
        return None

    def _is_library(self, module: str) -> bool:
        if self._spell_out and f"{module}.".startswith(f"{self._spell_out}."):
            return False
        package = module.partition(".")[0]
        if package in ("jaxca", "jaxca_kernels", *sys.stdlib_module_names):
            return True
        file = getattr(sys.modules.get(module), "__file__", None)
        if module == "__main__" or file is None:
            return False
        return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _is_hidden(module: str) -> bool:
    """Whether its package has given the module's name to something else, such as a function."""
    package, _, last = module.rpartition(".")
    return bool(package) and not inspect.ismodule(getattr(sys.modules[package], last, None))
