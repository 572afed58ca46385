"""Help texts whose lists of names come from the package, and so cannot fall behind it."""

from string import Template
from typing import Any

from typer.core import TyperCommand


class Command(TyperCommand):
    """Fills in $models and the like only when its help is shown, since that loads JAX."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        lists = {key: ", ".join(names) for key, names in _names().items()}
        for parameter in self.params:
            if text := getattr(parameter, "help", None):
                vars(parameter)["help"] = Template(text).safe_substitute(lists)
        super().format_help(ctx, formatter)


def _names() -> dict[str, list[str]]:
    from jaxca import engines, observables, schedules
    from jaxca.cli.catalog import MODELS
    from jaxca.spaces.grid import BOUNDARIES, NEIGHBORHOODS

    return {
        "models": list(MODELS),
        "schedules": list(schedules.NAMES),
        "observables": list(observables.BUILT_IN),
        "engines": ["auto", *engines.BUILT_IN],
        "neighborhoods": list(NEIGHBORHOODS),
        "boundaries": list(BOUNDARIES),
    }
