"""Mark which operations of a traced program are the user's, and so need checks.

A rule calls jaxca to read its neighbours, and jaxca calls the rule back in `fold`, so the two
alternate. The innermost scope decides.
"""

import re
from contextlib import AbstractContextManager

import jax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import JaxprEqn, jaxprs_in_params

_SCOPE = re.compile("jaxca_(checked|trusted)")
_WITHOUT_FAULTS = "jaxca_without_faults"


def checked_scope() -> AbstractContextManager[object]:
    return jax.named_scope("jaxca_checked")


def trusted_scope() -> AbstractContextManager[object]:
    return jax.named_scope("jaxca_trusted")


def without_faults(value: jax.Array) -> jax.Array:
    """The same value, taken as sound. The caller must pass on its faults in some other way."""
    return checkpoint_name(value, _WITHOUT_FAULTS)


def drops_faults(equation: JaxprEqn) -> bool:
    return equation.primitive.name == "name" and equation.params["name"] == _WITHOUT_FAULTS


def is_checked(equation: JaxprEqn, outer: bool) -> bool:
    """`outer` is the answer for the call, branch or loop that holds the equation."""
    scopes = _SCOPE.findall(str(equation.source_info.name_stack))
    return scopes[-1] == "checked" if scopes else outer


def holds_checked_code(equation: JaxprEqn) -> bool:
    """Whether a trusted call, branch or loop calls the user back."""
    return any(
        is_checked(inner, False) or holds_checked_code(inner)
        for jaxpr in jaxprs_in_params(equation.params)
        for inner in jaxpr.eqns
    )
