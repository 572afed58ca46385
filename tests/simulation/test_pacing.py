import pytest

from jaxca.simulation.pacing import next_size


@pytest.mark.parametrize(
    ("done", "seconds", "expected"),
    [
        (1000, 0.1, 2000),
        (1000, 0.8, 250),
        (100, 0.1, 200),
        # Growth is bounded, and every call makes progress.
        (1000, 0.0, 8000),
        (1000, 1e9, 1),
        # A call that did an unknown part of its work never raises the size.
        (None, 0.001, 1000),
        (None, 0.8, 250),
    ],
)
def test_a_call_is_sized_to_last_a_fifth_of_a_second(done, seconds, expected):
    assert next_size(1000, done, seconds) == expected
