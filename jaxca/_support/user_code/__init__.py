"""Functions written by the user: traced as they are now, checked, and told apart by digests."""

from jaxca._support.user_code.calling import Checked, call, in_range, present_code
from jaxca._support.user_code.fingerprints import Fingerprint, fingerprint, shapes_of
from jaxca._support.user_code.messages import explained, name_of
from jaxca._support.user_code.scopes import checked_scope, trusted_scope, without_faults

__all__ = [
    "Checked",
    "Fingerprint",
    "call",
    "checked_scope",
    "explained",
    "fingerprint",
    "in_range",
    "name_of",
    "present_code",
    "shapes_of",
    "trusted_scope",
    "without_faults",
]
