import re
import string

import numpy as np
import pytest

import jaxca
from jaxca import agents, schedules
from jaxca.agents import models
from jaxca.errors import InputError
from jaxca.reporting.listing.script import Script
from jaxca.reporting.odd.wording import Wording
from jaxca.reporting.repeating import _same, script_of
from jaxca.spaces.labels import replaced


def divide(me, world, rng, fertility=0.3):
    me.hatch(when=rng.bernoulli(fertility), born=world.time)
    me.others().pick(rng).die(when=rng.bernoulli(0.1))


def youngest(snapshot):
    return snapshot.agents().born.max(initial=0)


def cells(count=20, born=0.0):
    kinds = {"cell": agents.Kind(count, {"born": born})}
    return jaxca.AgentModel(kinds, divide, reporters={"youngest": youngest}, headline="youngest")


def item(text, heading):
    return re.findall(rf"(?m)^- \*\*{heading}\.\*\* (.*)$", text)


def test_the_languages_have_the_same_phrases():
    def blanks(language):
        return {
            (table, key): sorted(part[1] for part in string.Formatter().parse(text) if part[1])
            for table, entries in Wording(language, "agents").phrases.items()
            for key, text in entries.items()
        }

    assert blanks("en") == blanks("es")


@pytest.mark.parametrize("lang", ["en", "es"])
def test_every_family_of_schedule_is_described_without_sites(lang):
    named = {
        "synchronous:all-lose": "Nobody gets what two events claim",
        "reverse-sweep": "from the youngest to the oldest",
        "fixed-random-sweep": "keeps for life",
        "lowest-first:energy+poisson+poisson": "by energy as the stage begins, lowest first",
        "checkerboard": "whose patches have one label",
        "with-replacement": "with replacement",
        "alpha:0.3": "α = 0.3.",
        "gamma:2": "gamma-distributed",
        "periodic": "once in every period",
        "gillespie": "Poisson process",
    }
    text = jaxca.odd(models.wolf_sheep(), list(named), 5, lang=lang)
    assert text.unanswered == () and not re.search(r"\b(sites?|sitios?)\b", text)
    assert "def live_on(" in text and "| sheep\\_birth | 0.04 |" in text
    if lang == "en":
        for section, words in zip(text.split("### Schedule")[1:], named.values(), strict=True):
            assert words in section.split("#### Stage 2")[0]


def test_the_text_follows_what_the_behaviours_do():
    office = jaxca.odd(models.office(), ["synchronous", "reverse-sweep"], 5, stop_when="waiting>3")
    together, backwards = item(office, "Order at one moment")
    assert "change together" in together and "youngest to the oldest" in backwards
    assert "clerk (1)" in office and "waiting \\> 3" in office and "requests join a queue" in office
    flock = jaxca.odd(models.vicsek(), time=5)
    assert item(flock, "Newborns") == ["No agent is born after the setup."]
    assert "no event is void" in flock and "the order of events" not in flock
    assert "def polarization(" in flock
    own = jaxca.odd(cells(), schedules.Synchronous(conflicts="priority", priority="born"), 5)
    assert "by born, highest first" in own and "killed by an event simultaneous" in own
    assert "purpose" in own.unanswered


@pytest.mark.parametrize("name", ["My study", "vicsek"])
def test_a_built_in_model_keeps_its_own_answers_under_any_name(name):
    text = jaxca.odd(replaced(models.wealth(), name=name), time=5)
    assert text.unanswered == () and "how much inequality" in text and "bird" not in text


def test_a_script_makes_an_agent_model_again():
    graph = jaxca.Graph([("a", "b"), ("b", "c")])
    on_nodes = jaxca.AgentModel(
        {"cell": agents.Kind(2, {"born": 0.1}, start={"born": [1, 2]}, at=["c", "a"])},
        divide,
        graph,
        links=agents.Links([(1, 0)], {"strength": 1}, start={"strength": [4]}, directed=True),
        globals={"price": (1.0, 2.0)},
    )
    built_in = (models.sugarscape(4, 3), models.vicsek(), models.office(), models.adaptive_voter())
    for model in (on_nodes, *built_in):
        script, namespace = Script(), {}
        name = script.assign("model", script.expression(model))
        exec(script.text(), namespace)
        assert _same(model, namespace[name]) and namespace[name].layout == model.layout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schedule", "words", "acts_in_its_first_unit"),
    [("random-permutation", "waits for the next time unit", False), ("poisson", "clock", True)],
)
def test_a_newborn_first_acts_when_the_text_says(schedule, words, acts_in_its_first_unit):
    assert words in item(jaxca.odd(cells(), schedule, 1), "Newborns")[0]
    turns = jaxca.trace(cells(), schedule, 1, 0)
    assert turns["births"].sum() > 1
    assert bool((turns["identity"] >= 20).any()) == acts_in_its_first_unit


@pytest.mark.slow
def test_a_comparison_is_reported_repeated_and_described(tmp_path):
    study = jaxca.compare(cells(), ["fixed-sweep", "poisson"], 2, orders=2, noises=3, seed=0)
    page = study.report(tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<h2>Snapshots</h2>" in page and "from the oldest to the youngest" in page
    assert not re.search(r"\bsites?\b", re.sub(r'src="[^"]*"', "", page))
    namespace = {}
    exec(script_of(study.source, None), namespace)
    np.testing.assert_array_equal(namespace["study"].summary["mean"], study.summary["mean"])
    text = jaxca.odd(cells(), result=study)
    assert "The schedules were compared by youngest" in text and "def youngest(" in text
    for other in (cells(21), cells(born=1.0), cells().with_parameters(fertility=0.2)):
        with pytest.raises(InputError, match="another model"):
            jaxca.odd(other, result=study)
    axes = {"fertility": [0.1, 0.2]}
    swept = jaxca.sweep(cells(), axes, tmp_path / "sweep", schedule="poisson", time=2, seed=0)
    assert "The sweep varied fertility" in jaxca.odd(cells(), result=swept)
    with pytest.raises(InputError, match="was run under poisson"):
        jaxca.odd(cells(), "fixed-sweep", result=swept)
