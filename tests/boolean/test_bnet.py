"""The parser and the reader, against truth tables that are worked out in plain Python."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxca
from jaxca import InputError, NotSupportedError
from jaxca.rules import BooleanNetwork, branching
from tests.boolean import networks

NAMES = ["a", "A", "p53", "4EBP1", "x.y_z"]


def value_of(text, state):
    """What the compiled program gives, followed by hand."""
    program = branching.compile_network((("target", text),))
    instruction = program.entries[0]
    while instruction > branching.TRUE:
        read = program.nodes[program.reads[instruction]]
        instruction = program.jumps[instruction, state[read]]
    return instruction


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        path = tmp_path / "network.bnet"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return jaxca.read_bnet(path, **options)

    return from_text


def test_random_expressions_have_their_truth_tables():
    rng = random.Random(1)
    states = [dict(zip(NAMES, row, strict=True)) for row in networks.configurations(len(NAMES))]
    for _ in range(400):
        text, value, _ = networks.expression(rng, NAMES, 4)
        assert [value_of(text, s) for s in states] == [value(s) for s in states], text


@given(st.lists(st.sampled_from(["a", "b", "0", "1", "!", "&", "|", "(", ")"]), max_size=7))
def test_a_row_of_symbols_is_an_expression_only_if_the_grammar_says_so(symbols):
    # The grammar, as rules that shorten a valid text to a single operand.
    text, before = "".join(s if s in "!&|()" else "x" for s in symbols), None
    while text != before:
        before = text
        for longer in ("!x", "x&x", "x|x", "(x)"):
            text = text.replace(longer, "x")
    if text == "x":
        assert value_of(" ".join(symbols), {"a": 0, "b": 1}) in (0, 1)
    else:
        with pytest.raises(InputError, match="In the function of target"):
            value_of(" ".join(symbols), {})


def test_damaged_expressions_give_a_value_or_a_message():
    rng, refused = random.Random(2), 0
    for _ in range(1000):
        letters = list(networks.expression(rng, NAMES, 3).text)
        letters[rng.randrange(len(letters))] = rng.choice(["", *"!&|^(),[=<>2. \0²é"])
        try:
            assert "target" in BooleanNetwork({"target": "".join(letters)}).nodes
        except InputError:
            refused += 1
    assert 300 < refused < 1000


def test_deep_and_wide_expressions():
    names = [f"n{number}" for number in range(3000)]
    ones = dict.fromkeys(names, 1)
    nested = "(" * 2999 + "n0" + "".join(f" & {name})" for name in names[1:])
    assert (value_of(nested, ones), value_of(nested, ones | {"n1500": 0})) == (1, 0)
    assert value_of("!(" * 5001 + "n0" + ")" * 5001, ones) == 0
    parity = nested.replace("&", "^")
    assert (value_of(parity, ones), value_of(parity, ones | {"n7": 0})) == (0, 1)
    majority = f"maj({', '.join(names[:100])})"
    for count in (50, 51):
        assert value_of(majority, ones | dict.fromkeys(names[count:], 0)) == (count == 51)


def test_what_is_too_large_is_refused(read, monkeypatch):
    with pytest.raises(NotSupportedError, match="at most 4,194,304 characters"):
        read("A, " + "A|" * 2**21 + "A")
    with pytest.raises(NotSupportedError, match="parentheses, and the limit is 524,288"):
        read("A, " + "(" * 2**20)
    monkeypatch.setattr(branching, "_MAX_JUMPS", 1000)
    with pytest.raises(NotSupportedError, match="more than 1,000 branches"):
        read("A, " + "maj(A, A, A, A, " * 40 + "A" + ", A, A, A, A)" * 40)


@pytest.mark.parametrize(
    "text",
    [
        "B, !A\nA, B | A",
        "targets, factors\nB, !A\nA, B | A\n",
        "# Fauré\n\nTargets,Functions\n  B ,\t!A  # a remark, with a comma\n\nA,B | A\n\n",
        "targets, factors, probabilities\nB, !A, 1.0\nA, B | A\n",
        "\ufefftargets,factors\r\nB, !A\r\nA, B | A\r\n",
        "# Fauré\rB, !A\rA, B | A".encode("latin-1"),
    ],
)
def test_the_dialects(read, text):
    model = read(text)
    assert model.rule.functions == {"B": "!A", "A": "B | A"}
    assert model.space.labels.tolist() == ["B", "A"]
    assert (model.name, model.initial.describe()) == ("network", "Uniform()")


def test_a_name_with_no_function_is_an_input(read):
    with pytest.warns(UserWarning, match="no function for light, a. Such"):
        rule = read("A, light & !a").rule
    assert (rule.nodes, rule.inputs) == (("A", "light", "a"), ("light", "a"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("targets, factors\n# nothing", "no line with a node"),
        ("A, B\nB = A", "Line 2: Expected a node, a comma"),
        ("A, 1\nA, 0", "Line 2: A has a function already"),
        ("A, 1\ntargets, factors", "Line 2 is a header"),
        ("targets, factors, probabilities\nA, A, 0.5", "probability is not 1"),
        ("NF-kB, 1", "'NF-kB' cannot name a node"),
        ("true, 1", "is a constant"),
        ("A,", "missing at the end"),
        ("A, A and A", "expected an operator, but found 'and'"),
        ("A, not(A)", "not is not one of the functions"),
        ("A, __import__('os')", "__import__ is not one of the functions"),
        ("A, A & 2", "a constant is 0 or 1, not 2"),
        ("A, 0.5", "a constant is 0 or 1, not 0.5"),
        ("A, A & A ^ A", r"add parentheses to show what \^"),
        ("A, A => A => A", "add parentheses"),
        ("A, sumgt(A, A)", "and then a whole number"),
        ("A, A[-2]", "only the present states"),
        ("A, timegt(3)", "only the present states"),
        ("A, !A".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_files(read, text, message):
    with pytest.raises(InputError, match=rf"network\.bnet: .*{message}"):
        read(text)


def test_fixed_nodes_are_checked_and_described(read):
    text = "Rb, !E2F\nE2F, !Rb\np27, Rb"
    rule = read(text, knock_out="p27+Rb").rule
    assert rule.knock_out == ("Rb", "p27")
    assert "knock_out='Rb+p27'" in rule.describe()
    assert rule.with_parameters(knock_out="none").describe() == read(text).rule.describe()
    assert read(text.replace("!Rb", "Rb")).rule.describe() != read(text).rule.describe()
    with pytest.raises(InputError, match="Did you mean 'Rb'"):
        read(text, knock_out="RB")
    with pytest.raises(InputError, match="both knocked out and overexpressed"):
        read(text, knock_out="Rb", overexpress=["Rb"])


def test_the_rule_needs_its_own_graph():
    rule = BooleanNetwork({"A": "B", "B": "!A"})
    with pytest.raises(InputError, match="graph of its own nodes"):
        jaxca.Model(rule, jaxca.Graph([("B", "A")]), 0)
    with pytest.raises(InputError, match="A reads B, but no edge"):
        jaxca.Model(rule, jaxca.Graph([("A", "B")], directed=True), 0)
