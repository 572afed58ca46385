"""Sweeps on a cluster's file system, of great size, and asked for other numbers of realizations."""

import errno
import fcntl
import itertools
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import jaxca
from jaxca import initial, rules
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.sweeping import tiling
from jaxca.sweeping.coverage import Coverage
from jaxca.sweeping.points import Maker
from jaxca.sweeping.store import Store
from jaxca.sweeping.study import Group
from jaxca.sweeping.task import Task
from jaxca.sweeping.tiling import Chunk

GLAUBER = jaxca.Model(rules.Glauber(0.4), jaxca.Grid(12), initial.Bernoulli(0.5))
HERE = Path(__file__).parent


def sweep(out, realizations=8, **options):
    options = {"seed": 5, "chunk_runs": 8} | options
    axes = {"beta": [0.1, 0.5, 0.9]}
    return jaxca.sweep(GLAUBER, axes, out, time=3, realizations=realizations, **options)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The first 32 realizations of each point, from an unbroken sweep."""
    folder = tmp_path_factory.mktemp("unbroken")
    sweep(folder, 32)
    return jaxca.load(folder)["density"]


def check(result, runs, count):
    assert result["finished"].values.tolist() == [count] * 3
    assert result["complete"].all()
    np.testing.assert_allclose(result["density_mean"], runs[:, :count].mean("realization"))
    np.testing.assert_allclose(result["density_var"], runs[:, :count].var("realization", ddof=1))
    if "density" in result:
        np.testing.assert_array_equal(result["density"], runs[:, :count])


def count_runs(chunks):
    return sum(chunk.runs((-1, 1, 1)) for chunk in chunks)


def fail_with(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


def start_another_job_first(monkeypatch, job):
    """It runs when this job has seen that there is no manifest, and is about to write one."""
    create = Store.create

    def late(store):
        monkeypatch.setattr(Store, "create", create)
        job()
        return create(store)

    monkeypatch.setattr(Store, "create", late)


@pytest.mark.parametrize("links", [True, False])
def test_two_jobs_that_both_create_the_manifest_keep_their_chunks(
    tmp_path, monkeypatch, computed, runs, links
):
    if not links:
        monkeypatch.setattr(os, "link", fail_with(errno.EPERM))
    start_another_job_first(monkeypatch, lambda: sweep(tmp_path, shard="0/2"))
    sweep(tmp_path, shard="1/2")
    check(jaxca.load(tmp_path), runs, 8)
    assert count_runs(computed) == 24


def test_a_job_whose_node_caches_that_there_is_no_manifest(tmp_path, monkeypatch, computed, runs):
    sweep(tmp_path, shard="0/2")
    is_file, lookups = Path.is_file, itertools.count()

    def cached(path):
        return is_file(path) and (path.name != "manifest.json" or next(lookups) > 2)

    monkeypatch.setattr(Path, "is_file", cached)
    # It would have cut the sweep otherwise, and takes the first job's way.
    check(sweep(tmp_path, shard="1/2", chunk_runs=24), runs, 8)
    assert count_runs(computed) == 24


def test_of_two_studies_that_race_for_a_folder_one_is_refused(tmp_path, monkeypatch, runs):
    start_another_job_first(monkeypatch, lambda: sweep(tmp_path))
    with pytest.raises(jaxca.InputError, match="seed was 5 and is now 6"):
        sweep(tmp_path, seed=6)
    check(jaxca.load(tmp_path), runs, 8)
    assert len(list(tmp_path.glob("points*"))) == 1


def test_shards_run_on_separate_disks_can_be_copied_together(tmp_path, runs):
    for part in range(2):
        sweep(tmp_path / str(part), shard=(part, 2))
    shutil.copytree(tmp_path / "1", tmp_path / "0", dirs_exist_ok=True)
    (tmp_path / "0/chunks/p0000000-r0000000000-1x8 (copy).nc").write_text("by a file manager")
    check(jaxca.load(tmp_path / "0"), runs, 8)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_killed_shard_resumes_where_there_is_no_flock(tmp_path, monkeypatch, runs, number):
    monkeypatch.setattr(fcntl, "flock", fail_with(number))
    (tmp_path / "locks").mkdir()
    # What a killed jaxca 0.1.0 left there: its process and its node.
    for name in ("manifest", "shard-1-of-2"):
        (tmp_path / "locks" / name).write_text("4242\nnode17\n")
    sweep(tmp_path, shard="0/2")
    check(sweep(tmp_path, shard="1/2"), runs, 8)


@pytest.mark.parametrize("on_cpu", [True, False])
@pytest.mark.parametrize(
    ("points", "realizations", "side", "time", "records"),
    [
        (1000, 1024, 256, 10**4, 10**4),
        (1000, 1024, 256, 10**4, 2),
        (1, 10**6, 512, 1000, 11),
        (10**5, 1, 256, 10**4, 101),
        (10**6, 100, 16, 100, 11),
        (3000, 1000, 128, 10**5, 101),
    ],
)
def test_a_large_sweep_has_a_few_thousand_files(points, realizations, side, time, records, on_cpu):
    group = Group(side**2, (-1, 1, 1), side**2 * time, 8 * records, {"limits": {}, "random": []})
    group_of = np.zeros(points, int)
    layer = tiling.new_layer([group], group_of, range(realizations), on_cpu, None)
    chunks = list(tiling.chunks([layer], tiling.members(group_of)))
    assert count_runs(chunks) == points * realizations
    assert 64 <= len(chunks) <= 5000
    assert count_runs(chunks[:1]) * group.output <= 2**27


def test_a_chunk_of_many_short_batches_goes_on_from_its_last(tmp_path, monkeypatch):
    def swept(out):
        options = {"realizations": 8, "seed": 5, "batch_size": 2, "checkpoint_seconds": 0}
        return jaxca.sweep(GLAUBER, {"beta": [0.1]}, tmp_path / out, time=1, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "write_chunk", fail_with(errno.ENOSPC))
        with pytest.raises(OSError, match="No space"):
            swept("resumed")
    unbroken, batches, run_batch = swept("unbroken"), [], AutomatonSimulator.run_batch
    monkeypatch.setattr(
        AutomatonSimulator, "run_batch", lambda *given: batches.append(1) or run_batch(*given)
    )
    xr.testing.assert_equal(swept("resumed"), unbroken)
    assert len(batches) == 1


@pytest.mark.parametrize(("saved_as", "batches_left"), [(np.int32, 1), (np.float64, 4)])
def test_a_checkpoint_whose_results_have_another_type(
    tmp_path, monkeypatch, saved_as, batches_left
):
    def swept(out):
        options = {"realizations": 8, "seed": 5, "batch_size": 2, "checkpoint_seconds": 0}
        return jaxca.sweep(
            GLAUBER, {"beta": [0.1]}, tmp_path / out, time=1, observe="population", **options
        )

    with monkeypatch.context() as patch:
        patch.setattr(Store, "write_chunk", fail_with(errno.ENOSPC))
        with pytest.raises(OSError, match="No space"):
            swept("resumed")
    (path,) = tmp_path.glob("resumed/checkpoints/*")
    with np.load(path) as file:
        saved = dict(file)
    assert saved["done0"].dtype == np.int64
    np.savez(path, **saved | {"done0": saved["done0"].astype(saved_as)})
    unbroken, batches, run_batch = swept("unbroken"), [], AutomatonSimulator.run_batch
    monkeypatch.setattr(
        AutomatonSimulator, "run_batch", lambda *given: batches.append(1) or run_batch(*given)
    )
    xr.testing.assert_equal(swept("resumed"), unbroken)
    assert len(batches) == batches_left


def test_a_manifest_whose_whole_numbers_were_rewritten_as_floats(tmp_path, runs):
    sweep(tmp_path)
    path = tmp_path / "manifest.json"
    manifest = json.loads(path.read_text(), parse_int=float)
    path.write_text(json.dumps(manifest))
    check(jaxca.load(tmp_path), runs, 8)
    check(sweep(tmp_path, 16, seed=None), runs, 16)
    manifest["layers"][0]["end"] = 8.5
    path.write_text(json.dumps(manifest))
    with pytest.raises(jaxca.InputError, match=r"8\.5 in place of a whole number"):
        jaxca.load(tmp_path)


def test_a_seed_that_was_rounded_in_the_manifest_adds_no_runs(tmp_path):
    sweep(tmp_path, seed=2**60 + 1)
    path = tmp_path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text(), parse_int=float)))
    with pytest.raises(jaxca.InputError, match="not the one that the runs were made with"):
        sweep(tmp_path, 16, seed=None)


def test_a_chunk_that_does_not_fit_in_memory_is_not_taken_for_damaged(tmp_path, monkeypatch):
    sweep(tmp_path)
    load_dataset = xr.load_dataset

    def short_of_memory(*arguments, **options):
        if "chunk" in (content := load_dataset(*arguments, **options)).attrs:
            raise MemoryError
        return content

    monkeypatch.setattr(xr, "load_dataset", short_of_memory)
    with pytest.raises(MemoryError):
        sweep(tmp_path)
    assert len(list(tmp_path.glob("chunks/*"))) == 3


def test_no_shard_but_the_last_reads_the_chunks_of_others(tmp_path, monkeypatch, runs):
    read, read_chunk = Counter(), Store.read_chunk
    monkeypatch.setattr(
        Store, "read_chunk", lambda store, c: read.update([c.name]) or read_chunk(store, c)
    )
    for part in (0, 1, 1):
        read.clear()
        own = sweep(tmp_path, shard=(part, 3))
        assert read == {f"p{part:07d}-r0000000000": 1}
        assert np.flatnonzero(own["complete"]).tolist() == [part]
    for shard in ("2/3", None):
        read.clear()
        check(sweep(tmp_path, shard=shard), runs, 8)
        assert list(read.values()) == [1, 1, 1]


def test_the_last_shard_computes_a_damaged_chunk_of_another_again(tmp_path, runs):
    sweep(tmp_path, shard="0/2")
    next(tmp_path.glob("chunks/*")).write_bytes(b"")
    check(sweep(tmp_path, shard="1/2"), runs, 8)


@pytest.mark.slow
def test_a_forecast_of_very_many_points_checks_a_sample(tmp_path, monkeypatch):
    made, make = [], Maker.__call__
    monkeypatch.setattr(Maker, "__call__", lambda *given: made.append(1) or make(*given))
    axes = {"beta": {"start": 0.1, "stop": 1, "num": 50_000}, "size": [12, 120]}
    options = {"time": 3, "realizations": 8, "observe": "density", "dry_run": True}
    forecast = jaxca.sweep(GLAUBER, axes, tmp_path / "out", **options)
    assert (forecast.points, forecast.runs) == (10**5, 8 * 10**5)
    assert forecast.checked < len(made) < 600
    assert forecast.disk_bytes == 16_000 * forecast.chunks + 8 * 4 * forecast.runs
    assert "the others were not checked" in str(forecast)
    assert not (tmp_path / "out").exists()
    axes["beta"] = {"start": 1, "stop": -1e-6, "num": 50_000}
    with pytest.raises(jaxca.InputError, match="At beta=-1e-06"):
        jaxca.sweep(GLAUBER, axes, tmp_path / "out", **options)


@pytest.mark.slow
def test_a_forecast_from_a_sample_counts_what_a_store_lacks(tmp_path):
    axes = {"beta": {"start": 0.1, "stop": 1, "num": 1100}}
    options = {"time": 3, "seed": 0, "chunk_runs": 100}
    jaxca.sweep(GLAUBER, axes, tmp_path, **options, shard="0/11")
    forecast = jaxca.sweep(GLAUBER, axes, tmp_path, **options, realizations=2, dry_run=True)
    assert forecast.checked < 1100
    assert forecast.runs == 2100


def begin(monkeypatch, out, realizations, chunks, **options):
    """Interrupt a sweep once it has begun so many chunks."""
    run, calls = Task.run, itertools.count()

    def interrupted(task):
        if next(calls) >= chunks:
            raise KeyboardInterrupt
        return run(task)

    with monkeypatch.context() as patch:
        patch.setattr(Task, "run", interrupted)
        patch.setattr("jaxca.simulation.workers.cores", lambda: 1)
        with pytest.raises(KeyboardInterrupt):
            sweep(out, realizations, **options)


@pytest.mark.parametrize("keep", ["runs", "moments"])
def test_a_smaller_number_works_after_a_mistyped_one(tmp_path, monkeypatch, computed, runs, keep):
    sweep(tmp_path, 8, keep=keep)
    begin(monkeypatch, tmp_path, 80_000, 2, keep=keep)
    # The first point now has 24 realizations, which later sweeps need not compute.
    for count, new_runs in ((8, 0), (16, 16), (32, 40)):
        computed.clear()
        check(sweep(tmp_path, count, keep=keep), runs, count)
        check(jaxca.load(tmp_path), runs, count)
        assert count_runs(computed) == new_runs


@pytest.mark.parametrize(("keep", "new_runs"), [("runs", 0), ("moments", 12)])
def test_fewer_realizations_than_are_finished_hide_none(tmp_path, computed, runs, keep, new_runs):
    sweep(tmp_path, 16, keep=keep)
    computed.clear()
    check(sweep(tmp_path, 12, keep=keep), runs, 12)
    assert count_runs(computed) == new_runs
    check(jaxca.load(tmp_path), runs, 16)


def test_a_mistyped_number_in_a_new_folder(tmp_path, monkeypatch, runs):
    begin(monkeypatch, tmp_path, 8 * 10**8, 0, chunk_runs=None)
    check(sweep(tmp_path), runs, 8)
    check(jaxca.load(tmp_path), runs, 8)


def ranges(end):
    return st.lists(st.integers(0, end), min_size=2, max_size=2, unique=True).map(sorted)


@given(
    st.lists(st.tuples(ranges(4), ranges(8)), max_size=7),
    st.integers(1, 8),
    st.integers(1, 4),
    st.integers(1, 4),
    st.sampled_from(["runs", "moments"]),
)
def test_each_run_is_stored_or_missing_exactly_once(boxes, wanted, width, depth, keep):
    layer = {"first": 0, "end": wanted, "points": [width], "realizations": [depth]}
    store = Store("unused")
    store.hold({"study": {"keep": keep}, "layers": [layer]}, xr.Dataset({"group": ("a", [0] * 4)}))
    stored = [Chunk(0, np.arange(*points), a, b, b - a) for points, (a, b) in boxes]
    store.stored_chunks = lambda: stored

    def cells(*chunks):
        return [(p, r) for c in chunks for p in c.points.tolist() for r in range(c.first, c.end)]

    coverage = Coverage(store, wanted)
    pieces, missing = coverage.pieces(store.chunks()), coverage.missing(store.chunks())
    used = cells(*(piece.used for piece in pieces))
    assert sorted(used + cells(*missing)) == list(itertools.product(range(4), range(wanted)))
    for source, part in pieces:
        assert set(cells(part)) <= set(cells(source))
        assert keep == "runs" or (part.first, part.end) == (source.first, source.end)
    if keep == "runs":
        assert set(used) == {cell for cell in cells(*stored) if cell[1] < wanted}
    stored += missing
    assert Coverage(store, wanted).complete


def test_the_summary_goes_into_a_folder_named_with_a_tilde(jaxca_command, monkeypatch):
    shutil.copytree(HERE / "format-2", "home")
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    jaxca_command("sweep home/study.toml --out=~/store")
    assert Path("home/store/summary.csv").exists()
    assert not Path("~").exists()


def test_edited_outputs_are_kept(jaxca_command):
    shutil.copytree(HERE / "format-2", "s")
    line, folder = "sweep s/study.toml --out s/store --json", Path("s/store")
    # As from a jaxca that did not record what it wrote.
    (folder / "sweep.png").write_text("with my labels")
    jaxca_command(line)
    jaxca_command(f"{line} --realizations 4")
    assert pd.read_csv(folder / "summary.csv")["finished"].tolist() == [4] * 6

    edited = (folder / "summary.csv").read_text() + "# checked by eye\n"
    (folder / "summary.csv").write_text(edited)
    for _ in range(2):
        printed = jaxca_command(line)
        names = [Path(name).name for name in json.loads(printed.out)["files"]]
        assert names == ["store", "summary-2.csv", "sweep-2.png"]
    assert "summary.csv may have been edited" in printed.err
    assert (folder / "summary.csv").read_text() == edited
    assert (folder / "sweep.png").read_text() == "with my labels"
    assert pd.read_csv(folder / "summary-2.csv")["finished"].tolist() == [6] * 6


def test_load_says_how_to_open_a_saved_result(tmp_path):
    (tmp_path / "runs.nc").touch()
    with pytest.raises(jaxca.InputError, match=r"xarray\.load_dataset"):
        jaxca.load(tmp_path / "runs.nc")
