import json
import math

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxca
from jaxca import InputError, agents
from jaxca.agents import models
from jaxca.agents.models.office import with_mean_one
from jaxca.rules.generator import Generator
from jaxca.simulation.agent_simulator import AgentSimulator
from tests.statistics import ERRORS, LEVEL, assert_mean, chi_square

slow = pytest.mark.slow


def office_after_warm_up(model):
    """The mean wait and the utilization of each run, from time 100 to 4,000."""
    runs = jaxca.simulate(model, "fixed-sweep", times=[100, 4000], realizations=48, seed=0)

    def gained(total):
        return total.sel(time=4000) - total.sel(time=100)

    wait = gained(runs["mean_wait"] * runs["served"]) / gained(runs["served"])
    return wait, gained(runs["utilization"] * runs["time"]) / 3900


@pytest.mark.parametrize(
    ("service", "second_moment"),
    [
        ("exponential", 2),
        pytest.param("fixed", 1, marks=slow),
        pytest.param(lambda rng: rng.choice([0.5, 1.5]), 1.25, marks=slow, id="own"),
    ],
)
def test_the_office_waits_as_pollaczek_and_khinchine_say(service, second_moment):
    wait, utilization = office_after_warm_up(models.office(service=service))
    assert_mean(wait, 0.5 * second_moment / (2 * (1 - 0.5)))
    assert_mean(utilization, 0.5)
    # A tenth more would be seen.
    assert ERRORS * stats.sem(wait) < 0.1 * wait.mean()


def test_the_office_takes_its_rate_and_its_service_time():
    wait, utilization = office_after_warm_up(models.office(arrival_rate=1.5, service_time=0.4))
    assert_mean(wait, 1.5 * 2 * 0.4**2 / (2 * (1 - 0.6)))
    assert_mean(utilization, 0.6)


@slow
def test_regular_customers_of_a_slow_clerk_each_wait_one_unit_longer():
    model = models.office(arrivals=lambda rng: 2.0, service="fixed", service_time=3)
    # They come at 2, 4, 6 and so on, and are called at 2, 5, 8 and so on.
    end = jaxca.simulate(model, "fixed-sweep", 21, seed=0).isel(time=-1, realization=0)
    names = "served", "least_wait", "mean_wait", "greatest_wait", "waiting", "utilization"
    assert [end[name] for name in names] == pytest.approx([7, 0, 3, 6, 3, 19 / 21])


@slow
@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("uniform", stats.uniform(0, 2)),
        ("gamma:3", stats.gamma(3, scale=1 / 3)),
        ("weibull:2", stats.weibull_min(2, scale=2 / math.sqrt(math.pi))),
        ("lognormal:0.5", stats.lognorm(0.5, scale=math.exp(-0.125))),
    ],
)
def test_the_named_distributions(name, truth):
    import jax

    draw = jax.jit(jax.vmap(lambda word: with_mean_one(name)(Generator((np.uint32(0), word)))))
    assert truth.mean() == pytest.approx(1)
    assert stats.kstest(draw(np.arange(4000, dtype=np.uint32)), truth.cdf).pvalue > LEVEL


@slow
def test_well_mixed_wealth_tends_to_the_geometric_distribution():
    people = 1000
    model = models.wealth(people=people, partner="anyone")
    observe = ["gini_wealth", "penniless", "sum_wealth", "min_wealth"]
    runs = jaxca.simulate(model, "with-replacement", 200, 32, seed=0, observe=observe, every=None)
    end = runs.isel(time=-1)
    # The corrections for a finite population are about 1/people, a third of a standard error.
    assert_mean(end["gini_wealth"], 2 / 3)
    assert_mean(end["penniless"], 1 / 2)
    assert ERRORS * stats.sem(end["gini_wealth"]) < 0.01
    assert (end["sum_wealth"] == people).all()
    assert (end["min_wealth"] == 0).all()


def test_a_flock_follows_a_plain_calculation():
    model = models.vicsek((4, 3), birds=30, speed=0.4, radius=0.9)

    def steps(noise):
        observe = ["agents", "polarization"]
        runs = jaxca.simulate(
            model.with_parameters(noise=noise), "synchronous", 8, seed=0, observe=observe
        )
        table = agents.table(runs)
        place, heading = (
            (table[f"{name}_0"] + 1j * table[f"{name}_1"]).to_numpy().reshape(9, 30)
            for name in ("position", "heading")
        )

        def shortest(offset):
            return (offset.real + 2) % 4 - 2 + 1j * ((offset.imag + 1.5) % 3 - 1.5)

        near = abs(shortest(place[:, :, None] - place[:, None])) <= 0.9
        np.testing.assert_allclose(shortest(np.diff(place, axis=0)), 0.4 * heading[1:], atol=1e-5)
        np.testing.assert_allclose(abs(heading), 1, atol=1e-5)
        np.testing.assert_allclose(runs["polarization"][0], abs(heading.mean(1)), atol=1e-6)
        return np.angle(heading[1:] / (near * heading[:, None]).sum(-1)[:-1]).ravel()

    assert abs(steps(0)).max() < 1e-4
    assert stats.kstest(steps(1.5), stats.uniform(-0.75, 1.5).cdf).pvalue > LEVEL


def sugar_runs(schedule, realizations=8, **parameters):
    capacity = np.random.default_rng(0).integers(5, size=(7, 8))
    model = models.sugarscape(foragers=30, capacity=capacity, **parameters)
    observe = ["agents", "patch_sugar"]
    return capacity, jaxca.simulate(model, schedule, 12, realizations, seed=0, observe=observe)


@pytest.mark.parametrize(
    "schedule", ["synchronous", pytest.param("synchronous:all-lose", marks=slow)]
)
def test_simultaneous_foragers_never_share_a_patch_or_its_sugar(schedule):
    capacity, runs = sugar_runs(schedule, growback=0)
    table = agents.table(runs)
    assert not table.duplicated(["realization", "time", "patch"]).any()
    assert table["wealth"].min() > 0
    assert (table["time"] == 12).sum() < (table["time"] == 0).sum() == 8 * 30
    np.testing.assert_array_equal(runs["patch_sugar"][0, 0], capacity)

    by_forager = table.groupby(["realization", "identity"])
    later = table.assign(harvest=by_forager["wealth"].diff() + table["metabolism"]).dropna()
    sugar = runs["patch_sugar"].values.reshape(8, 13, -1)
    run, time, patch = (later[name].to_numpy(int) for name in ("realization", "time", "patch"))
    np.testing.assert_array_equal(later["harvest"], sugar[run, time - 1, patch])
    assert not sugar[run, time, patch].any()


def test_foragers_start_on_uniformly_random_patches():
    table = agents.table(sugar_runs("synchronous", 300)[1]).query("time == 0")
    for identity in (0, 29):
        patches = table["patch"][table["identity"] == identity]
        assert chi_square(patches // 4, dict.fromkeys(range(14), 1 / 14)) > LEVEL
    ranges = table[["vision", "metabolism", "wealth"]].agg(["min", "max"])
    assert ranges.to_numpy().tolist() == [[1, 1, 5], [6, 4, 25]]


@slow
def test_each_forager_in_turn_takes_the_nearest_of_the_best_free_patches():
    capacity, runs = sugar_runs("fixed-sweep")
    table, checked = agents.table(runs), 0
    for (run, time), before in table.query("time < 12").groupby(["realization", "time"]):
        after = table.query("realization == @run and time == @time + 1").set_index("identity")
        if len(after) < len(before):
            # The table does not show where the dead took their last harvest.
            continue
        sugar = runs["patch_sugar"].sel(realization=run, time=time).values.copy()
        places = {one.identity: (one.position_0, one.position_1) for one in before.itertuples()}
        for one in before.itertuples():
            row, column = places.pop(one.identity)
            worth = {}
            for steps in sorted(range(-one.vision, one.vision + 1), key=abs):
                for place in ((row + steps) % 7, column), (row, (column + steps) % 8):
                    if place not in places.values():
                        worth.setdefault(place, (sugar[place], -abs(steps)))
            chosen = places[one.identity] = divmod(after["patch"][one.identity], 8)
            assert worth[chosen] == max(worth.values())
            sugar[chosen] = 0
            checked += 1
        grown = runs["patch_sugar"].sel(realization=run, time=time + 1)
        np.testing.assert_array_equal(grown, np.minimum(sugar + 1, capacity))
    assert checked > 500


@pytest.mark.parametrize("rewire_to", ["same", pytest.param("anyone", marks=slow)])
def test_simultaneous_voters_conserve_their_links(rewire_to):
    import networkx as nx

    # So few that two often pick each other.
    ring = jaxca.Graph([(node, (node + 1) % 8) for node in range(8)])
    model = models.adaptive_voter(graph=ring, rewiring=1, rewire_to=rewire_to)
    observe = ["agents", "links", "active_links", "components", "largest_component"]
    runs = jaxca.simulate(model, "synchronous", 120, 100, seed=0, observe=observe, every=120)
    assert (runs["links"] == 8).all()
    first, last = runs["agent_opinion"].values.reshape(100, 2, 8).swapaxes(0, 1)
    np.testing.assert_array_equal(first, last)
    assert runs["active_links"][:, -1].mean() < 0.25 * runs["active_links"][:, 0].mean()

    for run, links in agents.table(runs, "links").query("time > 0").groupby("realization"):
        graph = nx.empty_graph(8)
        graph.add_edges_from(zip(links["source"], links["target"], strict=True))
        sizes = list(map(len, nx.connected_components(graph)))
        active = np.mean([last[run, one] != last[run, other] for one, other in graph.edges])
        found = [runs[name][run, -1] for name in observe[2:]]
        assert found == pytest.approx([active, len(sizes), max(sizes) / 8])


@slow
def test_rewiring_splits_the_voters_and_copying_unites_them():
    model = models.adaptive_voter(voters=40, degree=8)
    observe = ["active_links", "mean_opinion", "largest_component", "count_links"]

    def ends(rewiring):
        changed = model.with_parameters(rewiring=rewiring)
        runs = jaxca.simulate(changed, model.schedule, 500, 200, 0, observe=observe, every=None)
        assert (runs["count_links"].diff("time") == 0).all()
        assert (runs["active_links"][:, -1] == 0).all()
        return runs

    united, split = ends(0), ends(0.95)
    # Of the 780 pairs, each is missed by all 160 draws with the same probability.
    assert_mean(united["count_links"][:, 0], 780 * (1 - (1 - 1 / 780) ** 160))
    assert abs(united["mean_opinion"][:, -1] - 0.5).mean() > 0.49
    assert abs(split["mean_opinion"][:, -1] - 0.5).mean() < 0.2
    assert split["largest_component"][:, -1].mean() < 0.7


@pytest.mark.parametrize(
    ("build", "settings", "message"),
    [
        (
            models.wolf_sheep,
            {"sheep_birth": 1.5},
            "sheep_birth must be a finite number from 0 to 1",
        ),
        (models.wolf_sheep, {"regrowth_time": 2.5}, "regrowth_time must hold whole numbers"),
        (models.wolf_sheep, {"movement": "seak"}, "Did you mean 'seek'"),
        (models.vicsek, {"radius": -1}, "radius must be a finite number of at least 0"),
        (models.vicsek, {"noise": [1, 2]}, "noise must be one number"),
        (models.sugarscape, {"max_vision": 0}, "max_vision must be a finite number from 1"),
        (models.adaptive_voter, {"rewiring": math.nan}, "rewiring must be a finite number"),
        (models.office, {"arrival_rate": 0}, "arrival_rate must be a finite number from"),
        (models.office, {"service": "gamma"}, "needs a shape"),
        (models.office, {"service": "fixed:2"}, "has no shape"),
        (models.office, {"arrivals": "poisson"}, "Unknown distribution"),
    ],
)
def test_a_bad_parameter_is_refused_wherever_it_is_set(build, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        build(**settings)
    with pytest.raises(InputError, match=message):
        build().with_parameters(**settings)
    axes = {name: {"bad": value} for name, value in settings.items()}
    with pytest.raises(InputError, match=message):
        jaxca.sweep(build(), axes, tmp_path, time=1)


@pytest.mark.parametrize(
    ("build", "settings", "message"),
    [
        (models.wolf_sheep, {"size": (3, 3, 3)}, "one side or two"),
        (models.wealth, {"partner": "anyone", "size": 5}, "no grid"),
        (models.sugarscape, {"size": 10}, "400 foragers do not fit on 100 patches"),
        (models.adaptive_voter, {"degree": 3}, "must be even"),
        (models.office, {"service": lambda rng: 1.0, "service_time": 2}, "Unknown parameter"),
    ],
)
def test_a_model_that_cannot_be_built_is_refused(build, settings, message):
    with pytest.raises(InputError, match=message):
        build(**settings)


@pytest.mark.parametrize(
    ("limits", "message"), [({"gain": 3}, "must be a pair"), ({"gian": (0, 1)}, "Did you mean")]
)
def test_bad_limits_are_refused(limits, message):
    with pytest.raises(InputError, match=message):
        jaxca.AgentModel({"a": agents.Kind(1)}, lambda me, world, rng, gain=1: None, limits=limits)


@slow
def test_a_sweep_resumes_and_a_point_may_outgrow_its_capacity(tmp_path, monkeypatch):
    # The clerk is too slow at the second point, whose queue grows to about 3,000.
    model, axes = models.office(service="fixed"), {"arrival_rate": [0.5, 100]}
    options = {"time": 30, "observe": ["waiting", "served"]}
    grown, made = [], []
    enlarged, run_batch = AgentSimulator.enlarged, AgentSimulator.run_batch
    monkeypatch.setattr(AgentSimulator, "enlarged", lambda *a: grown.append(1) or enlarged(*a))
    jaxca.sweep(model, axes, tmp_path, realizations=4, seed=0, **options)
    assert grown

    def noted(self, points, labels, *more):
        made.extend(labels[:, 0].tolist())
        return run_batch(self, points, labels, *more)

    monkeypatch.setattr(AgentSimulator, "run_batch", noted)
    jaxca.sweep(model, axes, tmp_path, realizations=12, seed=0, **options)
    assert min(made) == 4

    for rate in axes["arrival_rate"]:
        point = jaxca.load(tmp_path).sel(arrival_rate=rate)
        changed, seed = model.with_parameters(arrival_rate=rate), point["seed"].item()
        alone = jaxca.simulate(changed, "fixed-sweep", realizations=12, seed=seed, **options)
        xr.testing.assert_equal(point["waiting"].reset_coords(drop=True), alone["waiting"])
    assert_mean((point["waiting"] + point["served"])[:, -1], 3000)
    with pytest.raises(InputError, match="service_time"):
        jaxca.sweep(model.with_parameters(service_time=2), axes, tmp_path, seed=0, **options)


def test_run_saves_the_table_of_agents(jaxca_command, tmp_path):
    import pandas as pd

    line = "run office --set arrival-rate=2 --time 5 --realizations 2 --observe agents,served"
    printed = json.loads(jaxca_command(f"{line} --out runs.csv --json").out)
    assert printed["files"] == ["runs.csv", "runs-agents.csv"]
    model = models.office(arrival_rate=2)
    runs = jaxca.simulate(model, "fixed-sweep", 5, 2, seed=0, observe=["agents", "served"])
    saved = pd.read_csv(tmp_path / "runs-agents.csv")
    pd.testing.assert_frame_equal(saved, agents.table(runs), check_dtype=False)
    assert pd.read_csv(tmp_path / "runs.csv")["served"].tolist() == [*runs["served"].values.flat]
    jaxca_command(line)
    from_netcdf = agents.table(xr.load_dataset(tmp_path / "office-run.nc", engine="h5netcdf"))
    pd.testing.assert_frame_equal(saved, from_netcdf, check_dtype=False)


def test_a_model_may_come_from_a_file_or_a_study(jaxca_command, tmp_path):
    (tmp_path / "own.py").write_text("import jaxca\nmodel = jaxca.agents.models.office()\n")
    own = json.loads(jaxca_command("run own.py --set service_time=0 --json").out)
    assert own["observables"]["greatest_wait"]["mean"] == 0
    assert "size is a setting of a lattice" in jaxca_command("run own.py --size 4", status=2).err

    study = '[model]\nrule = "office"\nname = "Post"\n[sweep]\nservice_time = [0, 1]\n'
    (tmp_path / "study.toml").write_text(study)
    jaxca_command("sweep study.toml --out store")
    waits = jaxca.load(tmp_path / "store")["mean_wait"].isel(time=-1, realization=0)
    assert waits[0] == 0 < waits[1]


@slow
def test_compare_takes_a_graph_and_a_sweep_a_size(jaxca_command, tmp_path):
    (tmp_path / "ring.txt").write_text("".join(f"{n} {(n + 1) % 8}\n" for n in range(8)))
    line = "compare adaptive-voter --graph ring.txt --schedules synchronous --time 2 --initials 4"
    assert "from 8 agents and 8 links" in jaxca_command(line).out

    study = '[model]\nrule = "vicsek"\nbirds = 30\n[run]\ntime = 20\n[sweep]\nsize = [1, 1000]\n'
    (tmp_path / "study.toml").write_text(study)
    jaxca_command("sweep study.toml --out store")
    dense, sparse = jaxca.load(tmp_path / "store")["polarization_mean"].isel(time=-1)
    assert dense > 0.7 > 0.5 > sparse


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run wealth --boundary open", "boundary is a setting of a lattice model, and not of"),
        ("run office --size 8x8", "size is a setting of a lattice model"),
        ("run vicsek --initial uniform", "initial is a setting of a lattice model"),
        ("run vicsek:3", "takes no value after a colon"),
        ("run wolf_sheep --set wolfs=3", "Did you mean 'wolves'"),
        ("run wealth --out last.rle", "not an agent model"),
        ("audit sugarscape", "does not take an agent model"),
    ],
)
def test_the_command_line_refuses_what_only_a_lattice_has(jaxca_command, line, message):
    assert message in jaxca_command(line, status=2).err
