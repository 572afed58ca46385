"""A sweep goes on with the user's code as it was, under any JAX, and with no other code."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import initial
from jaxca.simulation.planning import Plan
from jaxca.sweeping.store import Store

RING = jaxca.Grid(12)
RELEASED = Path(__file__).parent / "format-1-own-code"


def model(weight=1.0):
    @jaxca.local_rule(states=2, stochastic=True)
    def spread(cell, neighbors, p=0.0):
        return p * (weight * neighbors.sum() + cell)

    return jaxca.Model(spread, RING, initial.Bernoulli(0.5))


def sweep(made, out, realizations=4, **options):
    # At the first point every weight gives the same runs.
    axes = {"p": [0.0, 0.125, 0.25]}
    return jaxca.sweep(made, axes, out, time=3, realizations=realizations, seed=5, **options)


def install_another_jax(monkeypatch):
    digests = Plan.code_digests
    monkeypatch.setattr(jax, "__version__", "9.9.9")
    monkeypatch.setattr(
        Plan, "code_digests", lambda plan: {k: v[::-1] for k, v in digests(plan).items()}
    )


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("keep", ["runs", pytest.param("moments", marks=pytest.mark.slow)])
def test_under_a_new_jax_the_same_code_resumes_and_other_code_is_refused(
    tmp_path, monkeypatch, computed, keep
):
    same = model()
    sweep(same, tmp_path, keep=keep)
    with pytest.raises(jaxca.InputError, match=r"code of spread.* differs"):
        jaxca.odd(model(0.5), result=jaxca.load(tmp_path))
    before = contents(tmp_path)
    install_another_jax(monkeypatch)
    with pytest.raises(jaxca.InputError, match=r"code has changed.* at p=0\.125 density has other"):
        sweep(model(0.5), tmp_path, 8, keep=keep)
    assert contents(tmp_path) == before

    assert sweep(same, tmp_path, 8, keep=keep)["complete"].all()
    computed.clear()
    sweep(same, tmp_path, 8, keep=keep)
    with pytest.raises(jaxca.InputError, match="the code of the rule has changed"):
        sweep(model(0.5), tmp_path, 8, keep=keep)
    assert computed == []


@pytest.mark.slow
def test_a_sweep_resumes_in_64_bit_mode(tmp_path):
    made, observe = model(), {"wave": lambda state: jnp.sin(0.1 * state.sum()), "sum": jnp.sum}
    sweep(made, tmp_path / "whole", 8, observe=observe)
    sweep(made, tmp_path / "resumed", observe=observe)
    with jax.enable_x64(True):
        with pytest.raises(jaxca.InputError, match="sum has other values"):
            sweep(made, tmp_path / "resumed", 8, observe=observe | {"sum": jnp.max})
        sweep(made, tmp_path / "resumed", 8, observe=observe)
    resumed, whole = jaxca.load(tmp_path / "resumed"), jaxca.load(tmp_path / "whole")
    np.testing.assert_array_equal(resumed["sum"], whole["sum"])
    np.testing.assert_allclose(resumed["wave"], whole["wave"], atol=1e-6)


@pytest.mark.slow
def test_the_code_at_every_point_counts(tmp_path, monkeypatch):
    def swept(*weights):
        axes = {"rule": {"a": model(weights[0]).rule, "b": model(weights[1]).rule}, "p": [0.25]}
        return jaxca.sweep(model(), axes, tmp_path, time=3, realizations=4, seed=5)

    swept(1.0, 1.0)
    with pytest.raises(jaxca.InputError, match="code of the rule has changed at rule=b"):
        swept(1.0, 0.5)
    install_another_jax(monkeypatch)
    with pytest.raises(jaxca.InputError, match=r"at rule=b, p=0\.25 density has other values"):
        swept(1.0, 0.5)


@pytest.mark.slow
def test_checkpoints_that_no_stored_run_vouches_for_are_not_used(tmp_path, monkeypatch):
    def killed(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Store, "write_chunk", killed)
        with pytest.raises(KeyboardInterrupt):
            sweep(model(), tmp_path / "resumed", checkpoint_seconds=0)
    assert list(tmp_path.glob("resumed/checkpoints/*"))
    with monkeypatch.context() as patch:
        install_another_jax(patch)
        other = model(0.5)
        xr.testing.assert_equal(sweep(other, tmp_path / "resumed"), sweep(other, tmp_path / "new"))
    # The first code's digests are no longer those of the store.
    with pytest.raises(jaxca.InputError, match="the code has changed"):
        sweep(model(), tmp_path / "resumed")


@pytest.mark.slow
def test_a_released_store_whose_delayed_queue_lost_customers_takes_no_more_runs(jaxca_command):
    # jaxca 0.1.0 wrote this store. It is never written anew.
    shutil.copytree(RELEASED.with_name("format-1-delayed-queue"), "old")
    files = contents("old/store")
    printed = jaxca_command("sweep old/study.toml --out old/store --realizations 8", status=2)
    assert "0.1.0 defined an execution delay of this rule differently" in printed.err
    assert contents("old/store") == files
    assert jaxca.load("old/store")["complete"].all()


@pytest.mark.slow
def test_a_released_store_with_the_users_code_resumes(jaxca_command, computed):
    shutil.copytree(RELEASED, "old")
    line = "sweep old/study.toml --out old/store --realizations 8"
    before, files, script = jaxca.load("old/store"), contents("old/store"), Path("old/model.py")
    script.write_text(script.read_text().replace("WEIGHT = 1", "WEIGHT = 0.5"))
    assert "the code has changed" in jaxca_command(line, status=2).err
    assert contents("old/store") == files

    shutil.copy(RELEASED / "model.py", script)
    assert "spread" in jaxca_command("odd old/study.toml --result old/store").out
    jaxca_command(line)
    after = jaxca.load("old/store")
    assert after["finished"].min() == 8
    xr.testing.assert_equal(after["density"][:, :, :4], before["density"])
    computed.clear()
    jaxca_command(line)
    assert computed == []
