import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import qmc

import jaxca
from jaxca import initial, rules, streams
from jaxca.sweeping.design import Design

RING = jaxca.Grid(12)
GLAUBER = jaxca.Model(rules.Glauber(0.4), RING, initial.Bernoulli(0.5))
BETAS = {"beta": [0.1, 0.5, 0.9]}
RUN = {"time": 3, "realizations": 6, "seed": 5}
STORED = Path(__file__).parent / "format-1"


def test_each_point_equals_simulate_with_its_seed(tmp_path):
    axes = {"schedule": ["synchronous", "poisson"], "rate": [1, 2.5], **BETAS}
    options = {"observe": ["density", "state"], "every": 1.5, "stop_at_absorption": True}
    jaxca.sweep(GLAUBER, axes, tmp_path, **RUN, **options)
    result = jaxca.load(tmp_path)
    assert result["state"].dims == ("schedule", "rate", "beta", "realization", "time", "x")
    assert len(np.unique(result["seed"])) == 12
    for name, rate, beta in (("synchronous", 1, 0.9), ("poisson", 1, 0.5), ("poisson", 2.5, 0.9)):
        point = result.sel(schedule=name, rate=rate, beta=beta)
        model = jaxca.Model(rules.Glauber(beta), RING, GLAUBER.initial)
        schedule = f"poisson:{rate}" if name == "poisson" else name
        runs = jaxca.simulate(model, schedule, 3, 6, point["seed"].item(), **options)
        for variable in runs:
            np.testing.assert_array_equal(point[variable], runs[variable])
        np.testing.assert_allclose(point["density_var"], runs["density"].var("realization", ddof=1))


def test_all_elementary_rules_compile_once(tmp_path):
    traced = []

    def first_site(state):
        traced.append(state.shape)
        return state[0]

    start = np.random.default_rng(0).integers(2, size=12)
    model, observe = jaxca.Model(rules.Elementary(0), RING, start), [first_site, "state"]
    jaxca.sweep(
        model,
        {"number": {"start": 0, "stop": 255}},
        tmp_path,
        time=1,
        observe=observe,
        chunk_runs=128,
    )
    patterns = 4 * np.roll(start, 1) + 2 * start + np.roll(start, -1)
    expected = (np.arange(256)[:, None] >> patterns) & 1
    np.testing.assert_array_equal(jaxca.load(tmp_path)["state"][:, 0, -1], expected)
    assert len(traced) < 12


def test_the_variance_split_is_that_of_compare_with_or_without_the_runs(tmp_path):
    schedules = ["synchronous", "random-permutation"]
    design = {"orders": 3, "noises": 2, "random_numbers": "common", "chunk_runs": 24}
    study = jaxca.compare(GLAUBER, schedules, 3, 10, 3, seed=5, noises=2)
    for keep in ("runs", "moments"):
        axes, options = {"schedule": schedules}, RUN | design | {"realizations": 10, "keep": keep}
        result = jaxca.sweep(GLAUBER, axes, tmp_path / keep, **options)
        for name in study.curves.data_vars.keys() - {"mean_low", "mean_high"}:
            np.testing.assert_allclose(result[f"density_{name}"], study.curves[name], 1e-9, 1e-13)
    assert result.attrs["random_numbers"] == "common"
    np.testing.assert_array_equal(jaxca.load(tmp_path / "runs")["density"], study.runs)
    assert "density" not in jaxca.load(tmp_path / "moments")
    lines = jaxca.plot_sweep(result, "schedule", statistic="var_order").axes[0].lines
    assert lines[0].get_ydata().tolist() == result["density_var_order"][:, -1].values.tolist()


def test_more_realizations_compute_only_the_new_ones(tmp_path, computed):
    jaxca.sweep(GLAUBER, BETAS, tmp_path / "a", **RUN)
    jaxca.sweep(GLAUBER, BETAS, tmp_path / "a", time=3, realizations=6)
    jaxca.sweep(GLAUBER, BETAS, tmp_path / "a", **RUN | {"realizations": 12})
    assert [chunk.name for chunk in computed] == ["p0000000-r0000000000", "p0000000-r0000000006"]
    jaxca.sweep(GLAUBER, BETAS, tmp_path / "b", **RUN | {"realizations": 12}, chunk_runs=18)
    grown, whole = jaxca.load(tmp_path / "a"), jaxca.load(tmp_path / "b")
    xr.testing.assert_equal(grown["density"], whole["density"])
    xr.testing.assert_allclose(grown, whole, rtol=1e-12)


def test_shards_fill_one_store_and_what_is_missing_is_marked(tmp_path, computed):
    options = RUN | {"chunk_runs": 8}
    forecast = jaxca.sweep(GLAUBER, BETAS, tmp_path / "s", **options, dry_run=True)
    assert (forecast.runs, forecast.chunks, (tmp_path / "s").exists()) == (18, 3, False)
    jaxca.sweep(GLAUBER, BETAS, tmp_path / "s", **options, shard="2/2")
    with pytest.warns(UserWarning, match="1 of 3 points"):
        half = jaxca.load(tmp_path / "s")
    assert half["finished"].values.tolist() == [6, 0, 6]
    for name in ("density", "density_mean"):
        assert half[name].isnull().values.reshape(3, -1).mean(1).tolist() == [0, 1, 0]
    assert jaxca.sweep(GLAUBER, BETAS, tmp_path / "s", **options, shard=(1, 2))["complete"].all()
    assert len(computed) == len({chunk.name for chunk in computed}) == 3


def noisy(weight):
    @jaxca.local_rule(states=2, stochastic=True)
    def rule(cell, neighbors, p=0.25):
        return p * (weight + neighbors.sum())

    return jaxca.Model(rule, RING, 1)


def test_a_changed_study_is_refused_by_name_and_a_failed_point_spares_the_rest(
    tmp_path, monkeypatch
):
    axes = {"p": [0.125, 0.25, 0.5]}
    with pytest.raises(jaxca.InputError, match=r"1 of 3 points failed. At p=0.5: .* probabilities"):
        jaxca.sweep(noisy(1), axes, tmp_path, **RUN)
    with pytest.warns(UserWarning, match="p=0.5"):
        assert jaxca.load(tmp_path)["complete"].values.tolist() == [True, True, False]
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def refused(cause, model=None, axes=axes, **changes):
        with pytest.raises(jaxca.InputError, match=cause):
            jaxca.sweep(model or noisy(1), axes, tmp_path, **RUN | changes)

    refused("the code of the rule has changed", noisy(0.5))
    refused(r"axis p was \[0.125, 0.25, 0.5\] and is now \[0.125\]", axes={"p": [0.125]})
    refused("time was 3.0 and is now 4.0", time=4)
    refused("seed was 5 and is now 6", seed=6)
    refused("schedule was synchronous.* now poisson", schedule="poisson")
    refused(
        "at p=0.5 has changed",
        lambda p: jaxca.Model(noisy(1).rule.with_parameters(p=min(p, 0.3)), RING, 1),
    )
    monkeypatch.setattr(streams, "STREAM_VERSION", 2)
    refused("stream version was 1 and is now 2")
    assert before == {path: path.read_bytes() for path in before}


def test_designs():
    ranges = {"a": {"start": 1, "stop": 100, "log": True}, "b": {"start": -1, "stop": 1}}
    sobol = Design(ranges | {"c": ["x", "y"]}, None, "Sobol", 8, 3)
    shares = qmc.Sobol(2, rng=3).random(8)
    assert sobol.sizes == {"c": 2, "point": 8}
    assert sobol.point(9) == pytest.approx(
        {"c": "y", "a": 100 ** shares[1, 0], "b": 2 * shares[1, 1] - 1}
    )
    latin = Design(ranges, None, "latin hypercube", 10, 3)
    assert sorted(np.floor(5 * (latin.labels["b"] + 1))) == list(range(10))
    listed = Design(
        {"c": {"start": 0.1, "stop": 0.3, "step": 0.1}}, [{"a": 1}, {"a": 4}], "grid", None, 0
    )
    assert [listed.point(n) for n in (0, 5)] == [{"c": 0.1, "a": 1}, {"c": 0.3, "a": 4}]


@pytest.mark.parametrize(
    ("axes", "options", "cause"),
    [
        ({"bata": [1]}, {}, "Did you mean 'beta'"),
        ({"beta": [1, -1]}, {}, "At beta=-1: beta must be"),
        ({"beta": [1, 1]}, {}, "twice"),
        ({"beta": {"start": 0, "stop": 1}}, {}, "needs num or step"),
        ({"beta": {"start": 0, "stop": 1, "num": 10**9}}, {}, "10000000"),
        ({"size": [4, 5]}, {"observe": "state"}, "must record the same"),
        (BETAS, {"design": "sobol", "samples": 4}, "only a start and a stop"),
        (BETAS, {"shard": "3/2"}, "i/n"),
        (BETAS, {"shard": "0/2", "seed": None}, "same seed"),
        (BETAS, {"observe": {"beta": jnp.sum}}, "'beta' is taken"),
    ],
)
def test_bad_studies_are_refused_before_anything_is_written(tmp_path, axes, options, cause):
    with pytest.raises(jaxca.InputError, match=cause):
        jaxca.sweep(GLAUBER, axes, tmp_path / "out", **RUN | options)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_something_else_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(jaxca.InputError, match=r"holds thesis\.tex"):
        jaxca.sweep(GLAUBER, BETAS, tmp_path, **RUN)


def test_a_study_file_as_people_save_it(jaxca_command):
    clean = (STORED / "study.toml").read_text()
    typed = clean.replace("[sweep]", "[Sweep]").replace("beta =", "Beta =").replace("[12]", '"12"')
    typed = "\ufeff# Étude\n" + typed.replace("synchronous", "Synchronous")
    Path("typed.toml").write_bytes(typed.replace("\n", "\r\n").encode())
    assert "36 runs to do" in jaxca_command("sweep typed.toml --dry-run").out
    printed = json.loads(jaxca_command("sweep typed.toml --json --plot beta,schedule").out)
    assert (printed["complete"], Path("typed-sweep/sweep.png").exists()) == (6, True)
    stored = jaxca.load(STORED / "store")
    xr.testing.assert_equal(jaxca.load("typed-sweep"), stored)
    table = pd.read_csv("typed-sweep/summary.csv")
    assert table["density_mean"].tolist() == pytest.approx(
        stored["density_mean"][..., -1].values.ravel()
    )
    assert "| beta | 0.1, 0.5, 0.9 |" in jaxca_command("odd typed.toml --result typed-sweep").out
    Path("typed.toml").write_text(clean + "sampels = 4\n")
    assert "Did you mean 'samples'" in jaxca_command("sweep typed.toml", status=2).err


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_each_format_opens_and_goes_on(jaxca_command, computed, version):
    shutil.copytree(STORED.with_name(f"format-{version}"), "old")
    before = jaxca.load("old/store")
    point = before.sel(schedule="synchronous", beta=0.5)
    model = jaxca.Model(rules.Glauber(0.5), RING, GLAUBER.initial)
    runs = jaxca.simulate(model, "synchronous", 3, 6, point["seed"].item())
    np.testing.assert_array_equal(point["density"], runs["density"])
    jaxca_command("sweep old/study.toml --out old/store --realizations 12")
    assert {chunk.first for chunk in computed} == {6}
    xr.testing.assert_equal(jaxca.load("old/store")["density"][:, :, :6], before["density"])

    manifest = Path("old/store/manifest.json")
    manifest.write_text(manifest.read_text().replace('"format_version": 2', '"format_version": 9'))
    with pytest.raises(jaxca.InputError, match="format version 9"):
        jaxca.load("old/store")


class Scaled(rules.StochasticRule):
    chance: float
    bias: float

    def __init__(self, percent=0.0, bias=0.0):
        self.chance, self.bias = percent / 100, bias

    def probabilities(self, cell, neighbors):
        return self.chance + self.bias

    def describe(self):
        return "mine"


def test_what_names_do_not_show_is_not_mixed_up(tmp_path):
    def swept(rule, observe="density", axes=()):
        return jaxca.sweep(
            jaxca.Model(rule, RING, 0), dict(axes), tmp_path, time=1, observe={"m": observe}
        )

    with pytest.raises(jaxca.InputError, match="cannot be changed alone"):
        swept(Scaled(90), axes={"bias": [0.1]})
    assert swept(Scaled(100))["m_mean"].values.tolist() == [0, 1]
    with pytest.raises(jaxca.InputError, match="data of the rule has changed"):
        swept(Scaled(50))
    with pytest.raises(jaxca.InputError, match="meaning of m was density and is now population"):
        swept(Scaled(100), "population")


def test_every_axis_of_a_study_file_reaches_its_owner(jaxca_command):
    script = "import jaxca\ndef make(rate=0, fill=0):\n"
    script += "    return jaxca.Model(jaxca.rules.Elementary(204), jaxca.Grid(4), fill)\n"
    Path("m.py").write_text(script + "off, on = make(), make(fill=1)\n")

    def run(rule, axes, path="s.toml", status=0):
        Path("s.toml").write_text(f'[model]\nrule = "{rule}"\n[run]\ntime = 1\n[sweep]\n{axes}\n')
        return jaxca_command("sweep", path, status=status).err

    for path in ("s.toml", str(Path("s.toml").resolve())):
        run("m.py:off", 'rule = ["m.py:off", "m.py:on"]\nsize = [4, 6]\nalpha = [0.5]', path)
    assert jaxca.load("s-sweep")["density_mean"][..., 0, -1].values.tolist() == [[0, 0], [1, 1]]
    assert "model or to the schedule" in run(
        "m.py:make", 'rate = [1]\nschedule = "poisson"', status=2
    )
    assert "needs a start and a stop" in run(
        "glauber", "beta = {from = 0, to = 1, num = 3}", status=2
    )
    assert "Did you mean 'alpha'" in run("life", "alhpa = [0.5]", status=2)
    assert "'realizations', under [run]" in run("life", "realisations = 4", status=2)
