import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxca_kernels import bitplanes, executors, wide
from jaxca_kernels.strips import Strips


def test_sums_pass_32_bits():
    values = np.random.default_rng(0).integers(0, 2**32, 200_001, np.uint32)
    assert wide.total(np.asarray(wide.partial_sums(jnp.asarray(values)))) == sum(values.tolist())


def test_smallest_keeps_groups_of_equals_whole():
    high, low = np.random.default_rng(0).choice(np.uint32([0, 7, 2**32 - 1]), (2, 30))
    pairs = list(zip(high.tolist(), low.tolist(), strict=True))
    marks = jax.vmap(lambda count: wide.smallest((high, low), count))(jnp.arange(31))
    for count, marked in enumerate(marks):
        assert marked.tolist() == [sum(other <= pair for other in pairs) <= count for pair in pairs]


@pytest.mark.parametrize("planes", [1, 2, 3, 8, 26])
def test_count_adds_each_lane(planes):
    bits = np.random.default_rng(planes).integers(0, 2, (planes, 64, 5))
    strips = Strips((5, 64))
    digits = bitplanes.count([strips.pack(jnp.asarray(plane).reshape(1, -1)) for plane in bits])
    total = sum(np.asarray(strips.unpack(digit), int) << k for k, digit in enumerate(digits))
    np.testing.assert_array_equal(total[0], bits.sum(0).ravel())


def test_lookup_gives_every_table_of_three_inputs():
    digits = list(jnp.array([0xF0F0F0F0, 0xCCCCCCCC, 0xAAAAAAAA], jnp.uint32))
    for number in range(256):
        table = [bool(number >> row & 1) for row in range(8)]
        assert int(bitplanes.lookup(digits, table)) == number * 0x01010101


@pytest.mark.parametrize("window", [1, 7, 64])
def test_reservation_orders_events_that_write_two_sites(window):
    rng = np.random.default_rng(window)
    left = rng.integers(40, size=300, dtype=np.int32)
    pairs = np.stack([left, (left + 1) % 40], axis=1)
    expected = np.arange(40)
    for a, b in pairs[:290]:
        expected[[a, b]] = expected[[b, a]]

    def swap(state, events, ready):
        sites = jnp.asarray(pairs)[events]
        return state.at[jnp.where(ready[:, None], sites, 40)].set(
            state[sites[:, ::-1]], mode="drop"
        )

    state = executors.by_reservation(
        swap,
        jnp.arange(40),
        290,
        places=jnp.asarray(left),
        earliest_claim=lambda claims, site: claims[(site + jnp.arange(-1, 2)) % 40].min(),
        sites=40,
        window=window,
        rounds_per_check=3,
    )
    np.testing.assert_array_equal(state, expected)
