"""The lists of names in the help are those of the package."""

import pytest

from jaxca import engines, observables, schedules
from jaxca.cli import app, catalog
from jaxca.cli.help import present_names, stored_names


def help_of(command, capsys):
    with pytest.raises(SystemExit):
        app.main([command, "--help"])
    return "".join(capsys.readouterr().out.split())


def test_the_stored_names_are_up_to_date():
    assert stored_names() == present_names(), "Run: python -m jaxca.cli.help"


def test_the_help_lists_every_name(capsys):
    text = help_of("run", capsys)
    for names in (catalog.NAMES, schedules.NAMES, observables.BUILT_IN, engines.BUILT_IN):
        assert ",".join(names) in text


@pytest.mark.parametrize(
    "command", [info.callback.__name__ for info in app.app.registered_commands]
)
def test_no_list_is_left_unfilled(command, capsys):
    assert "$" not in help_of(command, capsys)
