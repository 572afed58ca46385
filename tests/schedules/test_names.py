from fractions import Fraction

import pytest

import jaxca
from jaxca import schedules
from jaxca._support import checks


@pytest.mark.parametrize(
    "name",
    [*schedules.NAMES, "checkerboard:agents:all-lose", "alpha:0.5:priority", "periodic:2:together"],
)
def test_a_name_resolves_to_the_schedule_of_that_name(name):
    assert schedules.resolve(name).name == name
    head, colon, value = name.partition(":")
    assert schedules.resolve(f" {head.upper().replace('-', '_')} {colon}{value}").name == name


@pytest.mark.parametrize("name", ["async", "Asynchronous", "async:0.5"])
def test_async_is_refused_with_the_choices(name):
    with pytest.raises(jaxca.InputError, match=r"several schedules.*random-permutation.*poisson"):
        schedules.resolve(name)


@pytest.mark.parametrize(
    ("alpha", "time", "steps"),
    [(0.1, 1, 10), (1 / 3, 1, 3), (0.3, 1, 3), (0.7, 7, 10), (0.07, 7, 100)],
)
def test_alpha_steps_are_counted_without_rounding(alpha, time, steps):
    clock = schedules.AlphaAsynchronous(alpha).clock(jaxca.Grid(5))
    assert clock.locate(time, 1)[0] == steps


def test_a_float_stands_for_the_simple_fraction():
    assert checks.rational(0.1 * 3) == Fraction(3, 10)
    assert checks.rational(123456.789) == Fraction(123456789, 1000)
