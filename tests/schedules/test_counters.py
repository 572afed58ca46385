"""Under an execution delay, changes of a counter add up, and none is lost in silence."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import moves, rules, schedules
from jaxca.simulation.planning import plan
from jaxca.transitions.counters import computed_from_themselves
from tests.statistics import assert_mean

ONE = jaxca.Grid(1, boundary="open")
LATE = schedules.Delayed("synchronous", execution=1)


def test_a_delayed_queue_loses_no_arrival():
    model = jaxca.Model(rules.Queue(2, 0), ONE, 0)
    late = schedules.Delayed("gillespie", execution=1)
    assert_mean(jaxca.simulate(model, late, 20, 2048, 0, observe="mean")["mean"][:, -1], 38)


@pytest.mark.slow
def test_a_delayed_queue_with_service_against_a_plain_simulation():
    def plain(rng):
        length, pending = 0, []
        for time in np.sort(rng.uniform(0, 6, rng.poisson(3 * 6))).tolist() + [6]:  # noqa: RUF005
            while pending and pending[0][0] <= time:
                length = max(length + pending.pop(0)[1], 0)
            step = 1 if rng.random() < 1 / 3 else -1
            if step > 0 or length > 0:
                pending.append((time + 1, step))
        return length

    rng = np.random.default_rng(0)
    model = jaxca.Model(rules.Queue(1, 2), ONE, 0)
    late = schedules.Delayed("thinning", execution=1)
    ours = jaxca.simulate(model, late, 6, 8192, 0, observe="mean")["mean"][:, -1].values
    assert_mean(ours - [plain(rng) for _ in ours], 0)


def ageing(cell, neighbors):
    return cell.replace(age=cell.age + 1, wealth=cell.wealth + 0.25)


def test_a_users_counter_is_refused_until_it_is_named_and_then_adds_up():
    def run(**declared):
        rule = jaxca.local_rule(1, fields={"age": 0, "wealth": 0.0}, **declared)(ageing)
        runs = jaxca.simulate(jaxca.Model(rule, ONE, 0), LATE, 9, seed=0, observe=["age", "wealth"])
        return runs["age"][0, -1].item(), runs["wealth"][0, -1].item()

    with pytest.raises(jaxca.InputError, match=r"would have been lost.*counters=\['state'\]"):
        run()
    # Eight decisions have landed. Overwritten, they count in pairs.
    assert run(counters="age") == (8, 1.0)


@pytest.mark.slow
def test_a_counter_whose_changes_never_overlap_runs_as_it_is():
    rule = jaxca.local_rule(100)(lambda cell, neighbors: cell + 1)
    brief = schedules.Delayed("synchronous", execution=0.5)
    runs = jaxca.simulate(jaxca.Model(rule, ONE, 0), brief, 9, seed=0, observe="mean")
    assert runs["mean"][0, -1] == 8


@pytest.mark.slow
def test_a_counter_stops_at_its_last_state():
    rule = jaxca.local_rule(128, counters=["state"])(lambda cell, _: jnp.minimum(cell + 50, 127))
    runs = jaxca.simulate(jaxca.Model(rule, ONE, 0), LATE, 7, seed=0, observe="mean")
    assert runs["mean"][0].values.tolist() == [0, 0, 50, 100, 100, 127, 127, 127]


@pytest.mark.slow
def test_changes_that_add_up_past_32_bits_are_refused():
    @jaxca.local_rule(1, fields={"total": 0}, counters="total")
    def hoard(cell, neighbors):
        return cell.replace(total=cell.total + (cell.total == 0) * 2**30)

    with pytest.raises(jaxca.InputError, match="too large for its type"):
        jaxca.simulate(jaxca.Model(hoard, ONE, 0), LATE, 4, seed=0)


def rated(function, states=9):
    return jaxca.local_rule(states, rates=True)(function)


COUNTERS = {
    "birth": rated(lambda cell, _: [(2.0, cell + 1)]),
    "clipped": rated(lambda cell, _: [(2.0, jnp.clip(cell - 1, 0, 8))]),
    "one-hot": rated(lambda cell, _: 2 * jax.nn.one_hot(cell + 1, 9)),
    "scattered": rated(lambda cell, _: jnp.zeros(9).at[cell + 1].set(2.0)),
    "listed": rated(lambda cell, _: [jnp.where(k == cell + 1, 2.0, 0) for k in range(9)]),
    "branch": jaxca.local_rule(9)(lambda c, n: jax.lax.cond(n.sum() > 1, lambda: c + 1, lambda: c)),
    "folded": jaxca.local_rule(9)(lambda c, n: n.fold(lambda total, other, _: total + other, c)),
    "doubling": jaxca.local_rule(9)(lambda cell, _: 2 * cell % 9),
}
OTHERS = {
    "flip": rated(lambda cell, _: [(2.0, 1 - cell)], 2),
    "stages": rated(lambda cell, n: [((cell == 0) * n.count(1), 1), (0.5 * cell, 2)]),
    "copy": jaxca.local_rule(9)(lambda c, n: jnp.where(n.count(c) * 2 < n.degree, n.sum() % 9, c)),
    "largest": jaxca.local_rule(9)(lambda c, n: n.fold(lambda a, b, _: jnp.maximum(a, b), c)),
    "stay": rated(lambda cell, _: jnp.ones(9).at[cell].set(0)),
}


@pytest.mark.parametrize("name", [*COUNTERS, *OTHERS])
def test_arithmetic_on_the_own_state_is_told_from_choosing_a_state(name):
    star = jaxca.Graph([(0, leaf) for leaf in range(1, 12)])
    model = jaxca.Model((COUNTERS | OTHERS)[name], star, 0)
    found = computed_from_themselves(plan(model, "synchronous", "masked").program.transition)
    assert found == ({"state"} if name in COUNTERS else set())


def test_counters_that_have_no_meaning_are_refused():
    def walker(cell, neighbors):
        return moves.hop(becoming=cell.replace(age=cell.age + 1))

    with pytest.raises(jaxca.InputError, match="Did you mean 'age'"):
        jaxca.local_rule(fields={"age": 0}, counters=["ages"])
    rule = jaxca.local_rule(fields={"age": 0}, counters=["age"])(walker)
    with pytest.raises(jaxca.InputError, match="may have moved"):
        jaxca.simulate(jaxca.Model(rule, jaxca.Grid(4), 0), LATE, 1)
    rule = jaxca.local_rule(9, counters="state")(lambda cell, _: cell + 1)
    blind = schedules.Delayed("synchronous", 1, 1, own_state="delayed")
    with pytest.raises(jaxca.InputError, match="Drop own_state"):
        jaxca.simulate(jaxca.Model(rule, ONE, 0), blind, 1)


@pytest.mark.slow
def test_a_delayed_sandpile_comes_to_the_same_rest():
    start = np.random.default_rng(0).integers(0, 9, (4, 4))
    model = jaxca.Model(rules.Sandpile(), jaxca.Grid((4, 4), "von-neumann", boundary="open"), start)
    plain, late = (
        jaxca.simulate(model, schedule, 300, 8, 0, observe="state", every=None)["state"][:, -1]
        for schedule in ("synchronous", schedules.Delayed("poisson", execution=1))
    )
    np.testing.assert_array_equal(late, plain)


def test_a_result_says_which_counters_ran():
    rule = jaxca.local_rule(1, fields={"age": 0, "wealth": 0.0}, counters="age")(ageing)
    assert jaxca.Model(rule, ONE, 0).descriptions()["rule"] == "ageing(counters=['age'])"


def test_the_odd_text_says_how_late_decisions_land():
    queue = jaxca.Model(rules.Queue(1), ONE, 0)
    assert "A change of state is then added" in jaxca.odd(queue, LATE, 1).replace("`", "")
    pile = jaxca.Model(rules.Sandpile(), ONE, 0)
    assert "Se descarta si el sitio ha cambiado" in jaxca.odd(pile, LATE, 1, lang="es")


def test_a_sweep_is_not_extended_once_a_class_names_other_counters(tmp_path):
    def swept(names, realizations):
        class Births(rules.DeterministicRule):
            states, counters = 100, names

            def update(self, cell, neighbors):
                return cell + 1

        model, axes = jaxca.Model(Births(), ONE, 0), {"schedule": {"late": LATE}}
        jaxca.sweep(model, axes, tmp_path, time=3, realizations=realizations, seed=0)

    swept((), 1)
    with pytest.raises(jaxca.InputError, match="code of the delayed decisions has changed"):
        swept(("state",), 2)
