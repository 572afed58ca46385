import contextlib
import gzip
import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import jaxca
from jaxca import initial, rules, schedules
from jaxca._support import caching
from jaxca.checking.plain import agents
from jaxca.checking.plain import schedules as plain
from jaxca.checking.plain.spaces import Lattice
from jaxca.io.rule_files import decision_tree
from tests.engines import checks, schedule_cases
from tests.engines.agent_cases import Pairing
from tests.io.rule_tables import COMPASS, KINDS, RandomTable, looked_up

HEAD = "@RULE Drift\n@TABLE\nn_states:3\nneighborhood:vonNeumann\nsymmetries:none\n"
# Every site takes the state of the site to its west.
DRIFT = f"""{HEAD}var a={{0,1,2}}  # any state
var b=a
var c={{a}}
var d={{0, b}}
var e{{2,1,0}}
a,b,c,d,e,e
@NAMES
0 void
2 red dust
@COLORS
0 10 20 30  dark
2 200 0 0
"""
WIRES = """@RULE Wires
@TABLE
n_states:4
neighborhood:Moore
symmetries:permute
{}
1,a,b,c,d,e,f,g,h,2
2,a,b,c,d,e,f,g,h,3
3,1,1,1,a,b,c,d,e,3
3,1,a,b,c,d,e,f,g,1
""".format("\n".join(f"var {name}={{0,1,2,3}}" for name in "abcdefgh"))
TREE = "@RULE T\n@TREE\nnum_states=2\nnum_neighbors=4\nnum_nodes=5\n"
TREE += "1 0 1\n2 0 0\n3 1 1\n4 2 2\n5 3 3\n"


def read(folder, text, name="Drift.rule"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return jaxca.read_rule(folder / name)


def neighborhoods(offsets, states, count, rng):
    return ({o: rng.randrange(states) for o in [(0, 0), *offsets]} for _ in range(count))


@pytest.mark.parametrize(("neighborhood", "symmetry"), KINDS)
def test_random_tables_mean_what_their_lines_say(tmp_path, neighborhood, symmetry):
    rng = random.Random(f"{neighborhood} {symmetry}")
    # Trying every order of eight neighbours is slow.
    count = 4 if (neighborhood, symmetry) == ("Moore", "permute") else 60
    changes = 0
    for _ in range(4):
        table = RandomTable(neighborhood, symmetry, rng)
        tree = read(tmp_path, table.text)
        for seen in neighborhoods(table.offsets, 3, count, rng):
            assert looked_up(tree, seen) == table.next_state(seen), (table.text, seen)
            changes += looked_up(tree, seen) != seen[0, 0]
    assert changes


@given(st.sampled_from([(4, 2), (4, 3), (8, 2)]), st.integers(0, 2**32))
def test_random_trees_give_the_function_that_they_were_written_from(tmp_path_factory, kind, seed):
    neighbors, states = kind
    function = np.random.default_rng(seed).integers(states, size=[states] * (neighbors + 1))
    lines = {}

    def written(part):
        entries = part if part.ndim == 1 else map(written, part)
        return lines.setdefault(" ".join(map(str, [part.ndim, *entries])), len(lines))

    written(function)
    head = f"@RULE T\n@TREE\nnum_states={states}\nnum_neighbors={neighbors}\n"
    tree = read(tmp_path_factory.mktemp("t"), f"{head}num_nodes={len(lines)}\n" + "\n".join(lines))
    order = [COMPASS[name] for name in ["NW", "NE", "SW", "SE", "N", "W", "E", "S"][-neighbors:]]
    for seen in neighborhoods(order, states, 30, random.Random(seed)):
        assert looked_up(tree, seen) == function[tuple(seen[o] for o in [*order, (0, 0)])]


@given(st.sampled_from([DRIFT, TREE]), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, text, data):
    for _ in range(data.draw(st.integers(1, 3))):
        place = data.draw(st.integers(0, len(text)))
        patch = data.draw(st.text("0129-,{}=:@# \nab²", max_size=3))
        text = text[:place] + patch + text[place + data.draw(st.integers(0, 4)) :]
    with contextlib.suppress(jaxca.InputError):
        tree = read(tmp_path_factory.mktemp("t"), text)
        assert 0 <= looked_up(tree, dict.fromkeys([(0, 0), *COMPASS.values()], 1)) < tree.states


def test_a_file_as_people_save_it(tmp_path):
    tree = read(tmp_path, DRIFT)
    assert (tree.name, tree.state_names) == ("Drift", ("void", "state 1", "red dust"))
    assert tree.colors == ((10, 20, 30), (255, 0, 0), (200, 0, 0))
    for variant in (
        DRIFT.replace("\n", "\r\n"),
        DRIFT.replace("\n", "\r"),
        "\ufeff" + DRIFT.replace("\n", " \n\n\t"),
        DRIFT.replace(",", " , ").replace(":", " : ").replace("vonNeumann", "VONNEUMANN"),
        DRIFT.replace("@TABLE", "Décrit ici: n_states:9\n@TABLE").encode("cp1252"),
        DRIFT + TREE,
        gzip.compress(DRIFT.encode()),
        DRIFT[DRIFT.index("n_states") : DRIFT.index("@NAMES")],
    ):
        assert read(tmp_path, variant).describe() == tree.describe(), variant
    short, long = (read(tmp_path, HEAD + line) for line in ("012012", "0,1,2,0,1,2"))
    assert short.describe() == long.describe() != tree.describe()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("@RULE A\n@COLORS\n0 1 1 1", "no @TABLE and no @TREE"),
        (HEAD + "0,1,2,0,1", "Line 6: A transition has 6 entries"),
        (HEAD + "0,1,2,0,1,2,1", "has 7"),
        (HEAD + "0,1,3,0,1,2", "from 0 to 2, not '3'"),
        (HEAD + "0,1,x,0,1,2", "'x' is neither a state nor a variable"),
        (HEAD + "var a={1,2}\n0,1,1,0,1,a", "variable a, which no input has"),
        (HEAD + "var a={1,2", "Write a variable as in"),
        (HEAD + "012012\nsymmetries:rotate4", "symmetries is given again"),
        (HEAD.replace("none", "rotate8"), "Line 5: Unknown symmetry of the vonNeumann"),
        (HEAD.replace("vonNeumann", "Margolus"), "Unknown neighborhood 'Margolus'"),
        (HEAD.replace(":3", ":257"), "from 2 to 256"),
        (HEAD.replace("n_states:3", ""), "must give n_states"),
        (
            HEAD.replace(":3", ":200")
            + f"var a={{{','.join(map(str, range(200)))}}}\nvar b=a\nvar c=a\na,a,b,b,c,c",
            "limit of 1,048,576 transitions",
        ),
        (TREE.replace("5 3 3\n", ""), "num_nodes is 5, but the tree has 4"),
        (TREE.replace("5 3 3", "4 2 2"), "must be the root"),
        (TREE.replace("4 2 2", "4 2 1"), "Line 9: Node 1 is not an earlier node of level 3"),
        (TREE.replace("2 0 0", "2 0 4"), "Node 4 is not an earlier node"),
        (TREE.replace("1 0 1", "1 0 2"), "A state must be"),
        (TREE.replace("=4", "=6"), "4 or 8"),
    ],
    ids=lambda text: text[-24:],
)
def test_refusals_name_the_cause(tmp_path, text, cause):
    with pytest.raises(jaxca.InputError, match=cause):
        read(tmp_path, text)


def test_building_a_tree_stops_at_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(decision_tree, "MAX_STEPS", 50)
    with pytest.raises(jaxca.NotSupportedError, match="limit of 50 steps"):
        read(tmp_path, WIRES)


def test_a_tree_made_by_hand_is_checked():
    for nodes, cause in (([[0, 1]], "leads to node 1"), ([[1, 1], [0, 2]], "gives the state 2")):
        with pytest.raises(jaxca.InputError, match=cause):
            rules.RuleTree(nodes, [(0,), (1,)])
    with pytest.raises(jaxca.InputError, match=r"needs a grid with the neighbours \[\(1,\)\]"):
        jaxca.Model(rules.RuleTree([[0, 1]], [(1,)]), jaxca.Grid(5), 0)


def pattern_naming(folder, rule, cells="AB!"):
    (folder / "p.rle").write_text(f"x = 2, y = 1, rule = {rule}\n{cells}\n")
    return folder / "p.rle"


def test_a_pattern_finds_its_rule_beside_it_or_in_a_given_folder(tmp_path):
    (library := tmp_path / "library").mkdir()
    there = read(library, DRIFT)
    path = pattern_naming(tmp_path, "drift:T7,5")
    with pytest.raises(jaxca.NotSupportedError, match=r"no drift\.rule in .* rule_folder"):
        jaxca.read_pattern(path)
    model = jaxca.read_pattern(path, rule_folder=library).model()
    assert (model.rule.describe(), model.space.shape) == (there.describe(), (5, 7))
    beside = read(tmp_path, HEAD)
    assert jaxca.read_pattern(path, rule_folder=[library]).rule.describe() == beside.describe()
    assert jaxca.read_pattern(path, library / "Drift.rule").rule.describe() == there.describe()
    appended = jaxca.read_pattern(pattern_naming(tmp_path, "Drift", f"AB!\n{DRIFT}"))
    assert appended.rule.describe() == there.describe()


def test_a_name_in_a_file_cannot_reach_outside_the_folders(tmp_path):
    (inner := tmp_path / "inner").mkdir()
    read(tmp_path, DRIFT)
    for name in ("../Drift", "..\\Drift", "../Drift.rule", tmp_path / "Drift", "*", ".."):
        with pytest.raises(
            jaxca.InputError, match=r"not (built in|supported)|Cannot read the rule"
        ):
            jaxca.read_pattern(pattern_naming(inner, name))
    (inner / "Link.rule").symlink_to(tmp_path / "Drift.rule")
    with pytest.raises(jaxca.NotSupportedError, match="leads out of its folder"):
        jaxca.read_pattern(pattern_naming(inner, "Link"))


def test_a_rule_string_goes_before_a_file_and_a_file_before_a_built_in_name(tmp_path):
    def rule_of(name):
        return jaxca.read_pattern(pattern_naming(tmp_path, name, "2A!")).rule

    assert rule_of("WireWorld") == rules.WireWorld()
    for name in ("WireWorld", "B3_S23", "B3_S23-x"):
        read(tmp_path, DRIFT, f"{name}.rule")
    assert rule_of("B3/S23") == rules.Life()
    assert [rule_of(name).name for name in ("WireWorld", "B3/S23-x")] == ["WireWorld", "B3_S23-x"]


def test_a_table_for_a_line_applies_to_each_row_of_a_pattern(tmp_path):
    line = read(tmp_path, HEAD.replace("vonNeumann", "oneDimensional") + "0101")
    assert line.neighborhood == [(-1,), (1,)]
    model = jaxca.read_pattern(pattern_naming(tmp_path, "Drift:T4,2", "A$.A!")).model()
    assert (model.space.shape, model.space.offsets) == ((2, 4), ((0, -1), (0, 1)))
    assert np.count_nonzero(model.initial.cells) == 2


def test_a_table_that_fills_empty_space_needs_a_size(tmp_path):
    read(tmp_path, HEAD + "000001")
    with pytest.raises(jaxca.InputError, match="Give a size"):
        jaxca.read_pattern(pattern_naming(tmp_path, "Drift")).model()


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "states", "boundary", "schedule", "engine"),
    [
        (("Moore", "rotate4"), 3, "periodic", "synchronous", "masked"),
        (("hexagonal", "rotate3"), 3, "fixed", "replacement", "compiled"),
        slow(("vonNeumann", "none"), 2, "open", "permutation", "packed"),
        slow(("Moore", "none"), 2, "periodic", "alpha", "compiled"),
        slow(("Moore", "none"), 3, "reflect", "gillespie", "sequential"),
        slow(("Moore", "none"), 3, "periodic", "permutation", "masked"),
        slow(("vonNeumann", "permute"), 3, "open", "weibull", "compiled"),
    ],
)
def test_every_engine_matches_the_plain_loop(tmp_path, kind, states, boundary, schedule, engine):
    rng = random.Random(1)
    table = RandomTable(*kind, rng, states)
    tree = read(tmp_path, table.text)
    grid = (4, 5), tree.neighborhood, 1, boundary
    model, space = jaxca.Model(tree, jaxca.Grid(*grid), initial.Uniform()), Lattice(*grid)
    chosen, twin = schedule_cases.make(schedule, model, space, 1, rng, rng)
    twins = agents.from_states(table.plain_rule), space, twin
    states = checks.check_runs(Pairing(model, chosen, twins), engine)["state"].values
    assert np.any(states[:, 0] != states[:, -1])


@pytest.mark.slow
def test_a_table_reads_what_a_mask_leaves_out_as_state_0(tmp_path):
    tree = read(tmp_path, DRIFT)
    space = jaxca.MaskedGrid([[True, True, False, True, True]], tree.neighborhood)
    runs = jaxca.simulate(jaxca.Model(tree, space, [1, 2, 1, 2]), "synchronous", 1, observe="state")
    np.testing.assert_array_equal(runs["state"].values[0, -1], [[0, 1, np.nan, 0, 1]])


def test_wireworld_does_what_its_table_does(tmp_path):
    tree = read(tmp_path, WIRES)

    def plain_rule(space, state, place):
        return looked_up(tree, {o: space.value(state, space.step(place, o)) for o in tree.offsets})

    model = jaxca.Model(rules.WireWorld(), jaxca.Grid((8, 9)), initial.Uniform())
    twin = agents.PlainSchedule(agents.from_sweeps(plain.permutation))
    twins = agents.from_states(plain_rule), Lattice((8, 9)), twin
    checks.check_runs(Pairing(model, schedules.RandomPermutation(), twins), "compiled")


def test_tables_of_one_shape_share_compiled_code_but_not_results(tmp_path):
    start = np.zeros((5, 7), int)
    start[2, 1:3] = 1, 2

    def run(tree):
        model = jaxca.Model(tree, jaxca.Grid(start.shape, "von-neumann"), start)
        return jaxca.simulate(model, "synchronous", 2, observe="state")["state"].values[0, -1]

    np.testing.assert_array_equal(run(read(tmp_path, DRIFT)), np.roll(start, 2, 1))
    southward = DRIFT.replace("e,e", "e,b").replace("200", "100")
    before = set(caching._ENTRIES)
    np.testing.assert_array_equal(run(read(tmp_path, southward, "B.rule")), np.roll(start, 2, 0))
    assert set(caching._ENTRIES) <= before


def test_the_commands_take_rule_files(jaxca_command):
    Path("study/rules").mkdir(parents=True)
    read(Path("study/rules"), DRIFT)
    pattern_naming(Path("study"), "Drift:T7,5")
    Path("study/s.toml").write_text('[model]\npattern = "p.rle"\nrule_folder = "rules"\n')
    jaxca_command("run study/s.toml --time 2 --out end.rle")
    first, last = (
        jaxca.read_pattern(name, rule_folder="study/rules").model().initial.cells
        for name in ("study/p.rle", "end.rle")
    )
    np.testing.assert_array_equal(last, np.roll(first, 2, 1))
    for line in ("study/rules/Drift.rule:T7,5", "end.rle --set rule_folder=study/rules --lang es"):
        text = jaxca_command(f"odd {line}").out
        assert "RuleTree(Drift, " in text and "red dust" in text and "5 × 7" in text


@pytest.mark.slow
def test_the_studies_take_rule_files(jaxca_command):
    read(Path(), DRIFT)
    read(Path(), HEAD, "Still.rule")
    pattern_naming(Path(), "Drift")
    line = "compare p.rle --time 3 --schedules synchronous,fixed-sweep --report page.html"
    assert "Verdict: changes" in jaxca_command(line).out
    jaxca_command("draw p.rle --time 2 --out p.png")
    shown = {tuple(color) for _, color in Image.open("p.png").convert("RGB").getcolors(2**20)}
    assert {(10, 20, 30), (200, 0, 0)} <= shown

    Path("s.toml").write_text(
        '[model]\nrule = "Drift.rule"\nsize = "4x4"\n[run]\ntime = 1\nobserve = "changes"\n'
        '[sweep]\nrule = ["Drift.rule", "Still.rule"]\n'
    )
    folder = json.loads(jaxca_command("sweep s.toml --json").out)["files"][0]
    changes = jaxca.load(folder)["changes_mean"].values[:, -1]
    assert changes[0] > 0 == changes[1]
    # A store must not take further runs of a rule that has changed.
    read(Path(), HEAD + "012012", "Still.rule")
    assert "RuleTree(Still" in jaxca_command("sweep s.toml", status=2).err


@pytest.mark.slow
def test_exact_finds_the_fixed_points_of_a_table(tmp_path):
    table = RandomTable("oneDimensional", "none", random.Random(3))
    model = jaxca.Model(read(tmp_path, table.text), jaxca.Grid(4), initial.Uniform())
    ring = Lattice((1, 4))
    fixed = [
        cells
        for cells in itertools.product(range(3), repeat=4)
        if all(table.plain_rule(ring, cells, (0, x)) == cells[x] for x in range(4))
    ]
    chain = jaxca.exact(model, "with-replacement")
    assert 0 < len(fixed) < 81
    assert sorted(map(tuple, chain.fixed_points().tolist())) == fixed
