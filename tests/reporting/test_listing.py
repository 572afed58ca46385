"""A listing has what the user's code reads of its variables, and nothing else of them."""

import argparse
import dataclasses
from os import environ

import pytest

from jaxca.reporting.listing.definitions import NoSource
from jaxca.reporting.listing.script import Script


@dataclasses.dataclass
class Account:
    limit: int
    password: str


CONFIG = {"level": 1, "password": "swordfish"}
OPTIONS = argparse.Namespace(step=20, password="swordfish")
ACCOUNT = Account(300, "swordfish")
WEIGHTS = {"a": 1, "b": 2}
LONG = list(range(10**4))


def made_again(function):
    script, namespace = Script(), {}
    text = script.expression(function)
    exec(script.text(), namespace)
    return eval(text, namespace), script.text()


def test_settings_that_the_code_does_not_read_are_left_out(monkeypatch):
    monkeypatch.setenv("EXTRA", "4000")
    monkeypatch.setenv("PASSWORD", "swordfish")

    def total():
        return CONFIG["level"] + OPTIONS.step + ACCOUNT.limit + int(environ.get("EXTRA", "0"))

    function, text = made_again(total)
    assert function() == 4321
    assert "swordfish" not in text
    with pytest.raises(NoSource, match="environment"):
        made_again(lambda name: environ[name])


def test_a_variable_is_whole_if_any_function_needs_all_of_it():
    def first():
        return WEIGHTS["a"]

    def total():
        return sum(WEIGHTS.values())

    # Outside the assertions, since older versions of pytest move the columns of what is in them.
    one_way = made_again(lambda: (first(), total()))[0]
    other_way = made_again(lambda: (total(), first()))[0]
    assert (one_way(), other_way()) == ((1, 3), (3, 1))


def test_a_listing_for_reading_leaves_out_long_data():
    script = Script(for_reading=True)
    script.expression(lambda place: LONG[place])
    assert script.text() == "LONG = ...  # <list>"
