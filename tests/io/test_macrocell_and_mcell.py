import contextlib
import gzip
import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import jaxca
from jaxca import rules
from jaxca._support import memory

GLIDER = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]
MACROCELL = "[M2] (by hand)\n#R B36/S23\n$$$$$$.......*$\n$$$$$$$*$\n......**$\n*$\n4 1 2 3 4\n"
MCELL = "#MCell 4.20\n#GAME Life\n#RULE 23/36\n#D A glider\n#L .A$2\n#L .A$3A\n"


def read(folder, text):
    (folder / "p").write_bytes(text if isinstance(text, bytes) else text.encode())
    return jaxca.read_pattern(folder / "p")


def macrocell(cells, rule):
    """For a square whose side is a power of two."""
    lines = {}
    two_states = rules.parse(rule).rule.states == 2

    def written(square):
        if square.size == 1 or not square.any():
            return square[0, 0]
        if two_states and len(square) == 8:
            line = "".join("".join(".*"[s] for s in row).rstrip(".") + "$" for row in square)
        else:
            quarters = [written(q) for half in np.vsplit(square, 2) for q in np.hsplit(half, 2)]
            line = " ".join(map(str, [len(square).bit_length() - 1, *quarters]))
        return lines.setdefault(line, len(lines) + 1)

    written(cells)
    return "\n".join([f"[M2]\n#R {rule}", *lines])


@given(st.data(), st.sampled_from([2, 3, 256]), st.sampled_from([8, 16, 32]))
def test_a_random_macrocell_reads_back_in_its_place(tmp_path_factory, data, states, side):
    tile = data.draw(arrays.arrays(int, (side, side), elements=st.integers(0, states - 1)))
    tile[data.draw(st.integers(0, side - 1)), 3] = 1
    cells = np.kron(data.draw(st.sampled_from([[[1]], [[1, 1], [0, 1]], [[0, 1], [0, 0]]])), tile)
    rule = ("B3/S23" if states == 2 else f"/2/{states}") + f":P{len(cells) + 2}"
    start = read(tmp_path_factory.mktemp("p"), macrocell(cells, rule)).model().initial.cells
    # The middle of a macrocell is one row below that of a bounded grid.
    np.testing.assert_array_equal(start, np.pad(cells, [(2, 0), (1, 1)]))


@given(st.data(), st.integers(1, 50))
def test_a_random_mcell_file_reads_back(tmp_path_factory, data, width):
    cells = data.draw(arrays.arrays(int, (4, 9), elements=st.integers(0, 255)))
    cells[-1, -1] = 1
    letters = [".", *(first + chr(65 + n) for first in ["", *"abcdefghij"] for n in range(24))]
    runs = "$".join(
        "".join(f"{len(list(run))}{letters[state]}" for state, run in itertools.groupby(row))
        for row in cells
    )
    body = "".join(f"#L {runs[at : at + width]}\n" for at in range(0, len(runs), width))
    text = f"#MCell 4.00\n#GAME Generations\n#RULE /2/256\n{body}"
    np.testing.assert_array_equal(read(tmp_path_factory.mktemp("p"), text).cells, cells)


@pytest.mark.parametrize("text", [MACROCELL, MCELL], ids=["macrocell", "mcell"])
def test_a_file_as_people_save_it(tmp_path, text):
    for variant in (
        text,
        text.replace("\n", "\r\n"),
        "\ufeff\n" + text.replace("\n", " \r\r"),
        text.rstrip(),
        gzip.compress(text.encode()),
    ):
        pattern = read(tmp_path, variant)
        assert (pattern.cells.tolist(), pattern.rule) == (GLIDER, rules.Life("B36/S23"))


@given(st.sampled_from([MACROCELL, MCELL + "#BOARD 9x8\n#WRAP 1\n"]), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, text, data):
    place = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.text("0149-.*$# \nAa²", max_size=3))
    text = text[:place] + patch + text[place + data.draw(st.integers(0, 4)) :]
    with contextlib.suppress(jaxca.InputError):
        pattern = read(tmp_path_factory.mktemp("p"), text)
        assert pattern.cells.max() < pattern.rule.states


def test_an_mcell_pattern_lies_in_the_middle_of_its_board(tmp_path):
    for wrap, boundary in enumerate(["fixed", "periodic"]):
        model = read(tmp_path, f"{MCELL}#BOARD 6x5\n#WRAP {wrap}\n").model()
        assert model.space.boundary == boundary
        np.testing.assert_array_equal(model.initial.cells, np.pad(GLIDER, [(1, 1), (2, 1)]))


def doubling(levels, quarters):
    lines = [f"{level} " + quarters.format(level - 3) for level in range(4, levels + 1)]
    return "\n".join(["[M2]", "*$", *lines])


def test_a_small_pattern_in_a_vast_square_is_read(tmp_path):
    assert read(tmp_path, doubling(400, "0 0 0 {0}")).cells.tolist() == [[1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (doubling(60, "{0} {0} {0} {0}"), r"65,529 wide .* limit is 2\^30"),
        (doubling(60, "{0} {0} 0 0"), r"1 high, and the limit is 2\^30"),
        (doubling(14, "{0} 0 0 {0}"), "16,377x16,377 would need 0.5 GB"),
        (MACROCELL.replace("4 1 2 3 4\n", ""), "cut off"),
        (MACROCELL.replace("4 1 2 3 4", "4 1 2 3"), "Line 7: A square is a level and"),
        (MACROCELL.replace("4 1 2 3 4", "4 1 2 3 5"), "Square 5 is not an earlier square"),
        (MACROCELL.replace("4 1 2 3 4", "5 1 2 3 4"), "of level 4"),
        (MACROCELL.replace("**$", "***$"), "not up to 8 rows"),
        ("[M2]\n999999999 0 0 0 0", "from 1 to 500"),
        ("[M2]\n#FRAMES 2 0 2^0\n*$", "timeline"),
        ("[M2]\n#R B03/S23:T8,8\n#G 3\n*$", "odd generation"),
        ("[M2]\n1 0 0 2 0", "state 2, but B3/S23"),
        ("[M2]\n", "no pattern"),
        (MCELL.replace("Life", "Vote for Life"), "family Vote for Life is not supported"),
        (MCELL + "#BOARD 9\n", "as in #BOARD 80x60"),
        (MCELL + "#L 2z\n", "'2z'"),
        (MCELL + "#L 99999999999A\n", r"limit is 2\^30"),
        (MCELL + "#DIV #SYSTEM,act=1\n", "diversities"),
    ],
    ids=lambda text: text[-20:],
)
def test_refusals_name_the_cause_and_take_little_memory(tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**8)
    tracemalloc.start()
    try:
        with pytest.raises(jaxca.InputError, match=cause):
            read(tmp_path, text)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
