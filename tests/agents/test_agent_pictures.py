import numpy as np
import pytest
from matplotlib import colors
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.quiver import Quiver
from PIL import Image
from scipy.spatial.distance import pdist

import jaxca
from jaxca import agents, pictures
from jaxca.agents import models
from jaxca.errors import InputError
from jaxca.pictures import agent_maps, agent_spaces
from jaxca.pictures.network_layout import SETTLING, NetworkLayout


def walk(me, world, rng):
    me.move_to(me.patch.neighbors().pick(rng))
    me.patch.add(wear=1)


def walkers(space):
    kinds = {"ant": agents.Kind(30, {"load": 2}), "bee": agents.Kind(9)}
    return jaxca.AgentModel(kinds, walk, space, patches=agents.Patches({"wear": 0}))


FIELD = walkers(jaxca.Grid((3, 5)))


def last_table(model, schedule, time, realization=0, of="agents"):
    runs = jaxca.simulate(model, schedule, time, realization + 1, 1, observe=of, every=None)
    return agents.table(runs.sel(realization=[realization], time=[time]), of)


def artists(axes, kind):
    return [own for own in axes.collections if type(own) is kind]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_every_agent_of_the_simulated_run_is_visible_on_its_patch():
    figure = pictures.snapshot(FIELD, "fixed-sweep", 3, 1, realization=1)
    table, axes = last_table(FIELD, "fixed-sweep", 3, 1), figure.axes[1]
    (dots,) = artists(axes, PathCollection)
    places = np.asarray(dots.get_offsets())
    assert np.round(places).tolist() == table[["position_1", "position_0"]].values.tolist()
    figure.draw_without_rendering()
    gaps = pdist(axes.transData.transform(places)) * 72 / figure.dpi
    radii = np.sqrt(dots.get_sizes()) / 2
    assert table["patch"].value_counts().max() > 3
    assert np.all(gaps >= (radii[:, None] + radii)[np.triu_indices(len(radii), 1)])
    keys = [colors.to_rgba(key.get_color()) for key in figure.legends[0].legend_handles]
    named = dict(zip(legend(figure), keys, strict=True))
    assert list(named) == ["ant", "bee"]
    np.testing.assert_allclose(dots.get_facecolors(), [named[kind] for kind in table["kind"]])
    wear = jaxca.simulate(FIELD, "fixed-sweep", 3, 2, 1, observe="patch_wear")["patch_wear"][1, -1]
    paleness = np.asarray(axes.images[0].get_array())[..., 0]
    assert np.corrcoef(wear.values.ravel(), paleness.ravel())[0, 1] < -0.999


def test_a_large_population_is_thinned_and_the_title_says_so(monkeypatch):
    monkeypatch.setattr(agent_maps, "MOST_AGENTS", 10)
    figure = pictures.snapshot(FIELD, "fixed-sweep", 3, 1, field="load", start=False)
    assert "about 1 agent in 4 is drawn" in " ".join(figure.texts[0].get_text().split())
    assert 8 <= len(artists(figure.axes[0], PathCollection)[0].get_offsets()) <= 12
    assert legend(figure) == ["load 2", "no load"]


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(InputError, match="patch_wear"):
        pictures.snapshot(FIELD, field="wear")
    with pytest.raises(InputError, match="one field for its colour"):
        pictures.snapshot(FIELD, field="kind,load")
    with pytest.raises(InputError, match=r"one-dimensional grid.* not agents with no space"):
        pictures.spacetime(models.office())


def test_a_time_course_has_a_panel_for_each_observable():
    figure = pictures.time_course(FIELD, "fixed-sweep", 3, 1, observe="sum_patch_wear", every=1)
    assert figure.axes[0].lines[0].get_ydata().tolist() == [0, 39, 78, 117]


def test_a_gif_has_a_frame_for_each_time(tmp_path):
    path = pictures.animation(FIELD, "fixed-sweep", 2, 1, path=tmp_path / "a.gif")
    with Image.open(path) as gif:
        assert gif.n_frames == 3


def ring(size):
    return np.column_stack([np.arange(size), (np.arange(size) + 1) % size])


def test_a_layout_unfolds_a_ring_and_moves_little_when_it_changes():
    nodes, ends = np.arange(40), ring(40)
    layout = NetworkLayout(nodes, ends)
    before = layout.places
    assert np.ptp(np.hypot(*before.T)) < 0.05
    assert np.linalg.norm(before[ends[:, 0]] - before[ends[:, 1]], axis=1).max() < 0.2
    layout.follow(nodes, ends, 0.1)
    assert np.array_equal(layout.places, before)
    # Node 0 dies, and node 40 is born with a link to node 20.
    layout.follow(nodes + 1, np.vstack([ends[:-2], [[19, 39]]]), 0.1)
    assert np.linalg.norm(layout.places[:-1] - before[1:], axis=1).max() < 0.15
    assert np.linalg.norm(layout.places[-1] - layout.places[19]) < 0.2


def test_a_layout_sets_apart_the_groups_into_which_a_network_splits():
    nodes, pairs = np.arange(200), np.random.default_rng(0).integers(100, size=(600, 2))
    layout = NetworkLayout(nodes, pairs[:, ::-1] * 2 + [0, 1])
    layout.follow(nodes, 2 * pairs + np.arange(600)[:, None] % 2, SETTLING)
    even, odd = layout.places[::2], layout.places[1::2]
    assert np.linalg.norm(even.mean(0) - odd.mean(0)) > 3 * max(*even.std(0), *odd.std(0))


@pytest.mark.slow
def test_arrows_point_along_the_headings():
    model = models.vicsek(size=(6, 4), birds=20)
    (arrows,) = artists(pictures.snapshot(model, time=2, seed=1).axes[1], Quiver)
    table = last_table(model, "synchronous", 2)
    np.testing.assert_allclose(arrows.XY, table[["position_0", "position_1"]])
    angles = np.arctan2(table["heading_1"], table["heading_0"])
    np.testing.assert_allclose(np.arctan2(arrows.V, arrows.U), angles, atol=1e-5)


@pytest.mark.slow
def test_links_are_drawn_between_their_agents_or_counted_if_too_many(monkeypatch):
    model = models.adaptive_voter(30)
    axes = pictures.snapshot(model, time=3, seed=1).axes[1]
    ends = last_table(model, "with-replacement", 3, of="links")[["source", "target"]].values
    places = np.asarray(artists(axes, PathCollection)[0].get_offsets())
    np.testing.assert_allclose(artists(axes, LineCollection)[0].get_segments(), places[ends])
    monkeypatch.setattr(agent_spaces, "MOST_NODES", 10)
    figure = pictures.snapshot(model, time=3, seed=1)
    assert "too large to draw" in " ".join(figure.texts[0].get_text().split())
    expected = np.bincount(np.bincount(ends.ravel(), minlength=30))
    heights = figure.axes[1].patches[0].get_data().values
    assert np.trim_zeros(heights).tolist() == np.trim_zeros(expected).tolist()


@pytest.mark.slow
def test_a_queue_and_a_line_show_the_counts_of_the_run():
    office = models.office(arrival_rate=2)
    waiting = jaxca.simulate(office, "fixed-sweep", 20, seed=1)["waiting"][0]
    (queue,) = pictures.snapshot(office, time=20, seed=1).axes[0].lines
    assert queue.get_ydata()[::25].tolist() == waiting.values.tolist() and waiting[-1] > 1
    line = walkers(jaxca.Grid(7))
    image = np.asarray(pictures.spacetime(line, time=4, seed=1).axes[0].images[0].get_array())
    counts = np.bincount(last_table(line, "random-permutation", 4)["patch"], minlength=7)
    assert image.shape[:2] == (5, 7)
    assert np.argsort(-image[-1, :, 0], kind="stable").tolist() == (
        np.argsort(counts, kind="stable").tolist()
    )
