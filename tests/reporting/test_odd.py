import re
import string
from pathlib import Path

import numpy as np
import pytest

import jaxca
from jaxca import initial, rules, schedules
from jaxca.cli import catalog
from jaxca.reporting.odd.wording import Wording
from jaxca.reporting.odd.writer import QUESTIONS

GLAUBER = jaxca.Model(rules.Glauber(0.37), jaxca.Grid(4), initial.Bernoulli(0.25))
EXCLUSION = jaxca.Model(rules.Exclusion(0.5), jaxca.Grid(4), [1, 0, 0, 1])
SCRIPT = """
import jaxca

@jaxca.local_rule(states=2, stochastic=True)
def gossip(cell, neighbors, zeal=0.125):
    return zeal * neighbors.sum()

model = jaxca.Model(gossip, jaxca.Graph([(0, 1), (1, 2)]), [1, 0, 0])
"""


def test_it_has_the_seven_elements_and_the_eleven_concepts():
    text = jaxca.odd(GLAUBER, "poisson", 50)
    assert re.findall(r"^## \d\. (\w+)", text, re.MULTILINE) == (
        ["Purpose", "Entities", "Process", "Design", "Initialization", "Input", "Submodels"]
    )
    concepts = text.split("## 4.")[1].split("## 5.")[0]
    assert ", ".join(re.findall(r"^\*\*(.+?)\.\*\*", concepts, re.MULTILINE)).lower() == (
        "basic principles, emergence, adaptation, objectives, learning, prediction, sensing, "
        "interaction, stochasticity, collectives, observation"
    )
    for fact in ("| beta | 0.37 |", "probability 0.25", "ends at time 50", "Grimm et al. (2006"):
        assert fact in text


@pytest.mark.parametrize("lang", ["en", "es"])
def test_every_schedule_has_a_text_of_its_own(lang):
    every = [*schedules.NAMES, "alpha:0.25", "poisson:2", "gamma:3", "periodic:together"]
    every += ["synchronous:all-lose", "synchronous:priority", "fixed-sweep:agents"]
    every += [
        schedules.FixedSweep([2, 0, 1, 3]),
        schedules.Blocks([0, 0, 1, 1]),
        schedules.Blocks([0, 0, 1, 1], "random"),
        schedules.WithReplacement([1, 2, 3, 4]),
        schedules.Poisson(by="state", over_time=jaxca.Series([1, 2], [0, 9]), bound=2),
        schedules.Synchronous(conflicts="priority", priority="state"),
        schedules.Synchronous(conflicts="priority", priority=[3, 1, 2, 0]),
        schedules.Delayed("poisson", 2),
        schedules.Delayed("poisson", 0, 2),
    ]
    text = jaxca.odd(EXCLUSION, every, 5, lang=lang).split("## 4.")[0]
    sections = [section.partition("\n")[2] for section in text.split("### ")[1:]]
    assert len(set(sections)) == len(every)
    assert all(section.count("\n- **") == 6 and "```text" in section for section in sections)


def test_the_languages_say_the_same_things():
    def blanks(texts):
        return {
            (table, key): sorted(part[1] for part in string.Formatter().parse(text) if part[1])
            for table, entries in texts.items()
            for key, text in entries.items()
        }

    english, spanish = Wording("en"), Wording("es")
    assert blanks(english.phrases) == blanks(spanish.phrases)
    assert blanks(english.models) == blanks(spanish.models)
    assert "Selección de sitios" in jaxca.odd(GLAUBER, time=1, lang="ES")


def test_built_in_models_are_fully_described():
    kinds = {entry.rule.__name__ for entry in catalog.MODELS.values()}
    assert kinds <= Wording("en").models.keys()
    for name in catalog.MODELS:
        assert jaxca.odd(catalog.build({"rule": name}), time=1).unanswered == (), name


def test_what_only_the_author_knows_is_asked_for(jaxca_command):
    Path("gossip.py").write_text(SCRIPT)
    missing = jaxca_command("odd gossip.py --check", status=1).out.splitlines()
    assert sorted(line.split(":")[0] for line in missing) == sorted(QUESTIONS)
    assert jaxca_command("odd gossip.py").out.count("UNANSWERED") == len(QUESTIONS)

    answers = "".join(f'{key.upper()} = "My <b>{key[:3]}</b>, señor"\n' for key in QUESTIONS)
    study = (
        f'[model]\nrule = "gossip.py"\nzeal = 0.25\n[run]\nschedule = "poisson"\n[odd]\n{answers}'
    )
    Path("study.toml").write_text(study, encoding="utf-8")
    jaxca_command("odd study.toml --check --lang es --out odd.md")
    text = Path("odd.md").read_text(encoding="utf-8")
    for fact in (r"My \<b\>pur\</b\>, señor", "| zeal | 0.25 |", "Poisson", "return zeal *"):
        assert fact in text
    Path("study.toml").write_text(study + 'porpose = "x"\n', encoding="utf-8")
    assert "Did you mean 'purpose'" in jaxca_command("odd study.toml", status=2).err


def test_a_result_adds_the_experiment_and_must_match(jaxca_command):
    study = jaxca.compare(GLAUBER, ["synchronous", "fixed-sweep"], 3, 4, seed=7)
    text = jaxca.odd(GLAUBER, result=study)
    assert f"| fixed-sweep | 4 × 1 × 4 | {study.summary['mean'][1].item():.4g} (" in text
    assert "seed 7" in text
    assert "ends at time 3" in text
    with pytest.raises(jaxca.InputError, match="another model"):
        jaxca.odd(EXCLUSION, result=study)

    runs = jaxca.simulate(GLAUBER, "synchronous", 3, 16, seed=7)
    assert f"| density | {np.mean(runs['density'].values[:, -1]):.4g} (" in jaxca.odd(
        GLAUBER, result=runs
    )
    jaxca.save(runs, "runs.nc")
    line = "odd glauber:0.37 --size 4 --initial bernoulli:0.25 --result runs.nc"
    assert "Independent realizations: 16" in jaxca_command(line).out
    assert "run under synchronous" in jaxca_command(line, "--schedule", "poisson", status=2).err


def test_a_result_of_nearly_the_same_thing_is_refused(tmp_path):
    def spreading(level):
        return jaxca.local_rule(states=2)(lambda cell, neighbors: neighbors.sum() >= level)

    eager, slow = (jaxca.Model(spreading(level), jaxca.Grid(4), 1) for level in (1, 2))
    late = jaxca.simulate(eager, schedules.Delayed("synchronous", 2), 1, seed=0)
    with pytest.raises(jaxca.InputError, match="very schedules"):
        jaxca.odd(eager, "synchronous", result=late)
    with pytest.raises(jaxca.InputError, match="code of"):
        jaxca.odd(slow, schedules.Delayed("synchronous", 2), result=late)

    swept = jaxca.sweep(GLAUBER, {"beta": [0.1, 0.2]}, out=tmp_path, time=1, realizations=2, seed=0)
    assert "The sweep varied beta" in jaxca.odd(GLAUBER, result=swept)
    with pytest.raises(jaxca.InputError, match="another model"):
        jaxca.odd(jaxca.Model(rules.Glauber(0.1, 1), GLAUBER.space, GLAUBER.initial), result=swept)


@pytest.mark.parametrize(("lang", "words"), [("en", "a map in discrete time"), ("es", "discreto")])
def test_a_synchronous_mean_field_is_described_as_a_map(lang, words):
    model = jaxca.Model(rules.Life(), jaxca.Grid((8, 8)), initial.Bernoulli(0.5))
    text = jaxca.odd(jaxca.mean_field(model, synchronous=True), time=5, lang=lang)
    assert words in text and "Euler" not in text and "continu" not in text
