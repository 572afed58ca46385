import gzip
import itertools
import json
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import jaxca
from jaxca import rules

GLIDER = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]
RLE = "#N Glider\nx = 3, y = 3, rule = B3/S23\nbob$2bo$\n3o!\n"
FORMS = {
    "a.rle": RLE,
    "b.rle": "bo$2\nbo$3o",
    "a.cells": "!Name: Glider\n.O\n..O\nOOO\n",
    "a.lif": "#Life 1.05\n#D Glider\n#R 23/3\n#P -1 -1\n.*\n..*\n#P -1 1\n***\n",
    "c.lif": "#D No header\n#P 0 2\n***\n#P 1 0\n*\n.*\n",
    "c.rle": "!A comment of another format\nx = 30000, y = 30000, rule = Life\nbo$2bo$3o!\n",
    "b.lif": "#Life 1.06\n0 -1\n1 0\n-1 1\n0 1\n1 1\n",
}


def read(folder, text, name="p.rle"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return jaxca.read_pattern(folder / name)


@pytest.mark.parametrize("name", FORMS)
def test_each_format_as_people_save_it(tmp_path, name):
    text = FORMS[name]
    first, rest = text.split("\n", 1)
    remark = ("!" if name.endswith("cells") else "#C") + " Planeur découvert à Cambridge"
    variants = [
        text,
        text.replace("\n", "\r\n"),
        text.replace("\n", "\r"),
        "\ufeff" + text,
        # Only its "!" shows that a pattern much smaller than its header is whole.
        text.rstrip("\n" if name == "c.rle" else "!\n"),
    ]
    variants += [
        f"\n\n{text}\n \n",
        f"{first}\n{remark}\n{rest}",
        f"{first}\n{remark}\n{rest}".encode("cp1252"),
    ]
    variants += [] if name.endswith("cells") else [text.replace("\n", "\n\n")]
    for variant in variants:
        pattern = read(tmp_path, variant, name)
        assert (pattern.cells.tolist(), pattern.rule) == (GLIDER, rules.Life()), variant
    for content in (gzip.compress(text.encode()), text):
        assert read(tmp_path, content, f"{name}.gz").cells.tolist() == GLIDER


@given(st.data(), st.sampled_from([2, 3, 30, 256]), st.sampled_from(["p.rle", "p.rle.gz"]))
def test_what_is_written_reads_back(tmp_path_factory, data, states, name):
    shapes = arrays.array_shapes(min_dims=2, max_dims=2, max_side=40)
    cells = data.draw(arrays.arrays(np.int32, shapes, elements=st.integers(0, states - 1)))
    rule = rules.Life("B36/S23") if states == 2 else rules.Generations("B2/S345", states)
    pattern = jaxca.read_pattern(
        jaxca.write_pattern(tmp_path_factory.mktemp("p") / name, cells, rule)
    )
    assert (pattern.cells.tolist(), pattern.rule) == (cells.tolist(), rule)


def test_states_past_24_take_two_letters_and_empty_rows_count(tmp_path):
    assert read(tmp_path, "x = 0, y = 0, rule = /2/256\nA.X2$2pAyO!").cells.tolist() == [
        [1, 0, 24],
        [0, 0, 0],
        [25, 25, 255],
    ]
    assert read(tmp_path, "O\n\n.O\n", "p.cells").cells.tolist() == [[1, 0], [0, 0], [0, 1]]


def test_a_lone_prefix_letter_is_a_live_cell_as_in_golly(tmp_path):
    for text in ("oxo!", "x = 3, y = 1\noxo!", "x = 3, y = 1\n2yx!"):
        assert read(tmp_path, text).cells.tolist() == [[1, 1, 1]]
    assert read(tmp_path, "bx$2by$oxo!").cells.tolist() == GLIDER


def test_a_file_cut_off_anywhere_is_refused(tmp_path):
    header, runs = "x = 12, y = 3, rule = B3/S23\n", "bo9bo$2bo$3o2b2obo"
    whole = read(tmp_path, f"{header}{runs}!").cells.tolist()
    for length in range(len(runs) + 1):
        with pytest.raises(jaxca.InputError, match=r"cut off|not a run of cells"):
            read(tmp_path, header + runs[:length])
    for complete in (f"{runs}\n", f"{runs}3b", f"{runs}$"):
        assert read(tmp_path, header + complete).cells.tolist() == whole


@pytest.mark.parametrize(
    ("rule", "reversal"),
    [
        ("B0123478/S01234678:T16,16", "B3/S23:T16,16"),
        ("B0123478/S34678:P16,16", "B3678/S23:P16,16"),
        ("B01/S34V", "B234/S012V"),
        ("B0124/S1236H:T16,16", "B126/S013H:T16,16"),
    ],
)
def test_a_rule_that_golly_stores_inverted_is_refused_with_the_rule_that_it_runs(
    tmp_path, rule, reversal
):
    with pytest.raises(jaxca.InputError, match=f"inverted, and runs them with rule={reversal}"):
        read(tmp_path, RLE.replace("B3/S23", rule))
    assert jaxca.read_pattern(tmp_path / "p.rle", rule).rule == rules.parse(rule).rule
    with pytest.raises(jaxca.InputError, match="would misread"):
        jaxca.write_pattern(tmp_path / "out.rle", GLIDER, rule)


@pytest.mark.parametrize(
    ("rule", "populations"),
    [
        # From bgolly 3.3, which shows the odd generations of this rule inverted.
        ("B03/S23:T8,8", [5, 64 - 17, 6, 64 - 24]),
        ("R1,C0,M1,S3..6,B0..4,NM:T12,12", [5, 141, 1, 143]),
    ],
)
def test_other_rules_with_b0_run_as_in_golly(tmp_path, rule, populations):
    model = read(tmp_path, RLE.replace("B3/S23", rule)).model()
    runs = jaxca.simulate(model, "synchronous", 3, observe="population")
    assert runs["population"].values[0].tolist() == populations


def test_b0_on_an_unbounded_plane_needs_a_size(tmp_path):
    for rule in ("B03/S23", "B2a0/S23"):
        with pytest.raises(jaxca.InputError, match="Give a size"):
            read(tmp_path, RLE.replace("B3/S23", rule)).model()


@pytest.mark.parametrize(
    ("dark", "light"),
    [
        (np.uint16(0), np.uint16(1)),
        (np.uint16(1000), np.uint16(1001)),
        (np.uint16(0), np.uint16(65535)),
        (np.uint8(0), np.uint8(1)),
        (np.uint8([0, 0, 0]), np.uint8([0, 0, 1])),
        # Both have the grey level 76.
        (np.uint8([255, 0, 0]), np.uint8([0, 130, 0])),
    ],
)
def test_any_two_shades_are_two_states(tmp_path, dark, light):
    Image.fromarray(np.array([light, dark])[GLIDER]).save(tmp_path / "p.png")
    assert jaxca.read_pattern(tmp_path / "p.png").cells.tolist() == GLIDER


def test_16_bit_colour_whose_shades_would_be_lost_is_refused(tmp_path):
    def chunk(kind, data):
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    # Pillow cannot write this: two RGB pixels, of 0 and of 1.
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 1, 16, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(struct.pack(">B6H", 0, 0, 0, 0, 1, 1, 1)))
    with pytest.raises(jaxca.InputError, match="16-bit colour"):
        read(tmp_path, b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""), "p.png")


def test_arrays_and_images(tmp_path):
    cells = np.array(GLIDER, np.uint8)
    np.save(tmp_path / "p.npy", cells == 1)
    Image.fromarray(255 - 200 * cells).save(tmp_path / "grey.png")
    Image.fromarray(np.dstack([0 * cells] * 3 + [255 * cells])).save(tmp_path / "clear.png")
    for name in ("p.npy", "grey.png", "clear.png"):
        assert jaxca.read_pattern(tmp_path / name).cells.tolist() == GLIDER
    Image.fromarray(np.arange(9, dtype=np.uint8).reshape(3, 3)).save(tmp_path / "photo.png")
    with pytest.raises(jaxca.InputError, match="9 shades"):
        jaxca.read_pattern(tmp_path / "photo.png")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 3, y = 3, rule = Unknown\nA!", "no Unknown.rule in"),
        ("x = 3, y = 3, rule = B3/S23:K20*,20\no!", "Klein bottle"),
        ("x = 3, y = 3, rule = B3/S23:T20+1,20\no!", "torus with a shift"),
        ("x = 5, y = 1, rule = B3/S23:T4,9\n5o!", "1x5 .* larger than its grid of 9x4"),
        ("#CXRLE Pos=8,0\nx = 1, y = 1, rule = B3/S23:P9,9\no!", "outside its grid"),
        ("x = 3, y = 3, rule = B1a/S\no!", "1a, which is no arrangement"),
        ("x = 3, y = 3, rule = R500,C0,M1,S1..2,B1..2,NM\no!", "range 500"),
        ("x = 3, y = 3, rule = B3/S23\nB!", "state 2, but B3/S23 has 0 to 1"),
        ("x = 3, y = 3\nbo$\n2z!", "Line 3 has '2z'"),
        ("x = 3, y = 3\nbo$12", "Line 2 has '12'"),
        ("x = 3, y = 3\nbob$2b", "stops in row 2 of 3 with no final '!'"),
        ("x = 3, y = 3\nbob$2bo\n", "stops in row 2 of 3"),
        ("bob$2b", "cut off"),
        (".x.\n..x\nxxx\n", "Line 1 has 'x', where a cell is"),
        (".A.\n..A\nAAA\n", "Line 1 has 'A', where a cell is"),
        ("x = 1, y = 1, rule = R2,C0,M1,S3..6,B3..4,NM:T12,0\no!", "even one of 0, to 4"),
        ("x = 1, y = 1, rule = 2,3,4,3,6:P3,12\no!", "too narrow"),
        ("x = 1, y = 1, rule = R3,C0,M1,S3..6,B3..4,NC:T0\no!", "even one of 0, to 6"),
        ("x = 1, y = 1, rule = B02-a/S18:T8,8\no!", "black/white reversal"),
        ("#CXRLE Pos=0,0 Gen=7\nx = 1, y = 1, rule = B03/S23:T8,8\no!", "odd generation"),
        ("x = 1, y = 1, rule = B03/S23:P8,8\no!", "outside the plane"),
        ("PK\x03\x04", "zip format"),
        ("", "no pattern"),
        (" O\n  O\nOOO", "different numbers of spaces"),
        ("x = 2000000000, y = 2000000000\no!", "2,000,000,000 wide"),
        ("x = 1, y = 1\n99999999999o!", r"limit is 2\^30"),
        ("x = 1, y = 1\no" + "9" * 5000 + "$o!", "far past the limit"),
        ("#Life 1.06\n0 0\n900000 900000\n", "900,001 wide"),
    ],
)
def test_refusals_name_the_cause_and_take_little_memory(tmp_path, text, cause):
    tracemalloc.start()
    try:
        with pytest.raises(jaxca.InputError, match=cause):
            read(tmp_path, text)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def test_rules_in_their_usual_spellings():
    for text in (
        "B3/S23",
        "b3s23",
        "23/3",
        "S23/B3",
        " B3 / S23 ",
        "B3_S23",
        "R1,C0,M1,S3..4,B3..3,NM",
        "1,3,3,3,4",
    ):
        assert rules.parse(text).rule == rules.Life(), text
    for text in ("345/2/4", "B2/S345/4", "B2/S345/C4"):
        assert rules.parse(text).rule == rules.Generations("B2/S345", 4)
    assert rules.parse("B2/S34H").grid((5, 5)).max_degree == 6
    assert rules.parse("b13/s012v").grid((5, 5)).max_degree == 4
    assert rules.parse("R3,C0,M0,S1..1,B1..1,NC").grid((9, 9)).max_degree == 36
    assert rules.parse("W110:T30,0")[::4] == (rules.Elementary(110), (30,))
    with pytest.raises(jaxca.InputError, match="needs a hexagonal grid"):
        jaxca.Model(rules.Life("B2/S34H"), jaxca.Grid((5, 5)), 0)


def test_the_letters_of_a_count_share_out_its_arrangements():
    from jaxca.rules.isotropic import _EXAMPLES, _table

    for count in range(1, 8):
        tables = [
            _table(f"B{count}{letter}/S")[:256] for letter in _EXAMPLES[min(count, 8 - count)]
        ]
        assert sum(tables).tolist() == [int(n.bit_count() == count) for n in range(256)]


def plain_step(cells, offsets, born, stays, states):
    alive = sum(np.roll(cells == 1, np.negative(offset), (0, 1)) for offset in offsets)
    older = np.where(cells > 0, (cells + 1) % states, 0)
    return np.where(((cells == 0) & born(alive)) | ((cells == 1) & stays(alive)), 1, older)


def test_generations_and_larger_than_life_against_a_plain_loop():
    # The centre counts here, and the circle has too many sites to unroll.
    known = rules.parse("R7,C4,M1,S30..70,B40..55,NC")
    circle = [o for o in itertools.product(range(-7, 8), repeat=2) if np.hypot(*o) < 7.5]
    cells = np.random.default_rng(0).integers(4, size=(24, 31))
    runs = jaxca.simulate(
        jaxca.Model(known.rule, known.grid(cells.shape), cells), "synchronous", 3, observe="state"
    )
    for state in runs["state"].values[0, 1:]:
        cells = plain_step(
            cells, circle, lambda n: (n >= 40) & (n <= 55), lambda n: (n >= 30) & (n <= 70), 4
        )
        np.testing.assert_array_equal(state, cells)
    assert {0, 1, 3} <= set(cells.ravel())


def test_just_friends_tells_adjacent_neighbours_from_others(tmp_path):
    def population(row):
        pattern = read(tmp_path, f"x = 3, y = 1, rule = B2-a/S12:P7,5\n{row}!")
        return jaxca.simulate(pattern.model(), "synchronous", 1, observe="population")[
            "population"
        ][0, -1]

    # A domino has only adjacent pairs around it. Two cells with a gap give birth to three.
    assert (population("2o"), population("obo")) == (2, 3)


def test_a_pattern_gets_room_and_a_run_that_leaves_it_says_so(tmp_path):
    glider = read(tmp_path, RLE)
    free = jaxca.simulate(glider.model(time=8), "synchronous", 8, observe="state")
    first, last = free["state"].values[0, [0, -1]]
    np.testing.assert_array_equal(last, np.roll(first, (2, 2), (0, 1)))
    assert "warning" not in free.attrs
    with pytest.warns(UserWarning, match="1 of 1 runs reached the edge"):
        cramped = jaxca.simulate(glider.model(room=1), "synchronous", 12)
    assert cramped["reached_edge"].values[0].tolist() == [False] * 5 + [True] * 8


def test_the_commands_take_a_pattern_or_a_rule(jaxca_command):
    Path("glider.rle").write_text(RLE)
    Path("torus.rle").write_text(RLE.replace("S23", "S23:T6,5"))
    ran = json.loads(jaxca_command("run torus.rle --time 120 --json --out end.rle").out)
    assert (ran["observables"]["population"]["mean"], ran["space"][:3]) == (5, "5x6")
    start, end = (jaxca.read_pattern(name).model() for name in ("torus.rle", "end.rle"))
    assert start.descriptions()["model"] == end.descriptions()["model"]
    compared = jaxca_command(
        "compare glider.rle --time 12 --set room=2 --schedules synchronous,fixed-sweep"
    ).out
    assert "Verdict: changes" in compared
    assert "Under synchronous, 1 of 1 runs reached the edge" in compared
    assert (
        "larger than its grid of 2x9"
        in jaxca_command("run glider.rle --size 2x9 --boundary fixed", status=2).err
    )
    assert "Generations(B2/S, states=3)" in jaxca_command("odd /2/3 --initial glider.rle").out
