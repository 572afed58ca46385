"""Statistics of a steady state, with errors from the scatter between independent runs."""

from jaxca.statistics.autocorrelation import autocorrelation_time
from jaxca.statistics.cumulants import binder_cumulant, mean, specific_heat, susceptibility
from jaxca.statistics.reporting import ShortRunWarning

__all__ = [
    "ShortRunWarning",
    "autocorrelation_time",
    "binder_cumulant",
    "mean",
    "specific_heat",
    "susceptibility",
]
