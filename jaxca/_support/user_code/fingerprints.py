"""A digest of what a function of the user's computes now.

JAX reuses compiled code for as long as the Python object is the same, even if a global variable
that it reads has changed. Keeping the digest in a static field makes JAX compile anew.
"""

import enum
import hashlib
from collections.abc import Callable, Iterable, Iterator
from numbers import Number
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Var

from jaxca._support import checks
from jaxca._support.user_code import calling, randomness, shared_copies
from jaxca._support.user_code.messages import explained
from jaxca._support.user_code.references import References
from jaxca.errors import InputError, NotSupportedError

# Parameters of equations that say where or under what name they run, and not what they compute.
_INCIDENTAL = {"name", "ctx_mesh", "in_shardings", "out_shardings", "in_layouts", "out_layouts"}
_CONSTANT = str | Number | np.generic


class Fingerprint(str):
    """The digest, which can also tell whether the code is still what it was."""

    #: False for code that runs on the host, which may keep state of its own once the runs begin.
    is_compiled = True
    _tracer: "_Tracer | None" = None
    _snapshot: list[object]

    def __reduce__(self) -> tuple[object, ...]:
        # The tracer holds closures, which cannot be pickled. Without it, there is no verifying.
        return Fingerprint, (str(self),)

    def __deepcopy__(self, memo: dict[int, object]) -> "Fingerprint":
        return self

    def verify(self) -> None:
        """Call this while compiling, lest other code be kept under this digest."""
        if self._tracer and self._tracer.digest(References(self._tracer.source)) != self:
            raise InputError(
                f"{self._tracer.what} reads a global variable, or other shared state, that changed "
                "after the run was set up, as when a sweep's model function sets it. Make that "
                "value a parameter of the rule, or define the function inside another that takes "
                "the value as an argument."
            )

    def verify_if_touched(self) -> None:
        """`verify`, but only if a value that the code can reach has changed. That is quicker."""
        if self._tracer is None:
            return
        snapshot = References(self._tracer.source).snapshot()
        if snapshot != self._snapshot:
            self.verify()
            self._snapshot = snapshot


def fingerprint(
    what: str, function: Callable[..., object], *arguments: object, source: object
) -> Fingerprint:
    """`source` is the user's own function, which `function` calls by way of `call`.

    Text and constants that `function` returns count toward the digest as well.
    """
    tracer = _Tracer(what, function, arguments, source)
    references = References(source)
    before = randomness.generator_states(references)
    found = Fingerprint(tracer.digest(references))
    between = randomness.generator_states(references)
    changed = tracer.digest(references) != found
    # Code that draws does so each time. A single draw may be another thread's, or an import's.
    draws = before != between and between != randomness.generator_states(references)
    if changed or draws or randomness.makes_generator(references):
        raise randomness.frozen_draw(what)
    found._tracer = tracer
    found._snapshot = References(source).snapshot()
    return found


def shapes_of(arrays: Any) -> Any:
    """What stands for these arrays in a trace, with the types that JAX gives them."""

    def shape_of(leaf: jax.Array | np.ndarray) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
        return jax.ShapeDtypeStruct(leaf.shape, dtype)

    return jax.tree.map(shape_of, arrays)


class _Tracer:
    def __init__(
        self,
        what: str,
        function: Callable[..., object],
        arguments: tuple[object, ...],
        source: object,
    ) -> None:
        self.what = what
        self.source = source
        self._function = function
        self._arguments = arguments
        self._x64 = jax.config.read("jax_enable_x64")

    @shared_copies.one_at_a_time
    def digest(self, references: References) -> str:
        facts: list[object] = []

        def traced(*arguments: object) -> list[object]:
            leaves = jax.tree.leaves(self._function(*arguments))
            # A constant means something else in another place among the results.
            facts.extend(item for item in enumerate(leaves) if isinstance(item[1], _CONSTANT))
            return [leaf for leaf in leaves if isinstance(leaf, jax.Array | np.ndarray)]

        calling.forget_traces(references)
        with jax.enable_x64(self._x64), explained(self.what):
            truncated = _refresh_copies(references)
            program = calling.trace(traced, *self._arguments)
        if checks.is_traced(program.consts):
            raise NotSupportedError(
                f"{self.what} uses a traced value from outside itself, whose gradient would be "
                "lost. Make that value a parameter of the rule."
            )
        digest = hashlib.sha256(repr(facts).encode())
        for part in _parts(program):
            if isinstance(part, np.ndarray):
                self._check_whole(part, truncated)
                digest.update(part.tobytes())
            else:
                digest.update(f"{part};".encode())
        return digest.hexdigest()[:16]

    def _check_whole(self, constant: np.ndarray, truncated: list[np.ndarray]) -> None:
        for array in truncated:
            if array.shape == constant.shape and np.all(array.astype(constant.dtype) == constant):
                raise NotSupportedError(
                    f"{self.what} uses an array that holds {np.abs(array).max()}, but its whole "
                    "numbers have 32 bits. Rescale the array, or convert it to floats."
                )


def _refresh_copies(references: References) -> list[np.ndarray]:
    """Bring JAX's 32-bit copies of 64-bit NumPy arrays up to date, and list those that lose digits.

    JAX keeps such a copy for as long as any trace uses it, however the original changes in place.
    """
    truncated = []
    for array in references.values:
        if type(array) is not np.ndarray or array.dtype not in (np.int64, np.uint64, np.float64):
            continue
        for kept in jax.make_jaxpr(lambda array=array: jnp.asarray(array))().consts:
            copy = np.asarray(kept)
            if copy.dtype == array.dtype:
                continue
            np.copyto(copy, array, casting="unsafe")
            if array.dtype.kind != "f" and np.any(copy != array):
                truncated.append(array)
    return truncated


def _parts(item: object) -> Iterator[object]:
    """All that a program computes with, and nothing that differs between processes."""
    if hasattr(item, "eqns"):
        yield from _parts_of_program(item)
    elif isinstance(item, list | tuple):
        yield len(item)
        for entry in item:
            yield from _parts(entry)
    elif isinstance(item, jax.Array) and jax.dtypes.issubdtype(item.dtype, jax.dtypes.prng_key):
        yield np.asarray(jax.random.key_data(item))
    elif isinstance(item, jax.Array | np.ndarray):
        yield np.asarray(item)
    elif item is None or isinstance(item, str | int | float | np.generic | np.dtype | enum.Enum):
        yield item


def _parts_of_program(program: Any) -> Iterator[object]:
    jaxpr = getattr(program, "jaxpr", program)
    yield from _parts(list(getattr(program, "consts", ())))
    numbers: dict[object, int] = {}

    def variables(listed: Iterable[Var | Literal]) -> Iterator[object]:
        for variable in listed:
            yield variable.aval.str_short()
            if isinstance(variable, Literal):
                yield np.asarray(variable.val)
            else:
                yield numbers.setdefault(variable, len(numbers))

    yield from variables([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for name in sorted(equation.params.keys() - _INCIDENTAL):
            yield from _parts((name, equation.params[name]))
        yield from variables([*equation.invars, *equation.outvars])
    yield from variables(jaxpr.outvars)
