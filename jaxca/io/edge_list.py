"""The text of an edge list: what its comments declare, and what its columns mean."""

import csv
import io
import itertools
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxca._support import memory
from jaxca.errors import InputError, NotSupportedError, unknown
from jaxca.spaces.edges import Edges, among, from_ends
from jaxca.spaces.headings import WEIGHT_HEADINGS, by_position, column_names, heading_key
from jaxca.spaces.labels import Labels

_KONECT = re.compile(r"\A\s*%\s*(sym|asym|bip)\b[ \t]*(\w*)(?:\s*%\s*(\d+)[ \t]+(\d+)[ \t]+(\d+))?")
_SNAP_DIRECTION = re.compile(
    r"(?im)^[#% \t]*(un)?directed\b[ \t]*($|(node |multi)?graph|network|edge)"
)
_SNAP_SIZES = re.compile(r"Nodes:\s*(\d+)\s+Edges:\s*(\d+)")
_LINES_SAMPLED = 30
_ADD_HEADINGS = "Head the columns source, target and weight."


class _Declared(NamedTuple):
    """What the comments above the edges say."""

    directed: bool | None = None
    bipartite: bool = False
    #: KONECT's word for the kind of weights, such as "unweighted" or "signed".
    weights: str | None = None
    edges: int = 0
    #: The ids of all nodes; in a bipartite network, those of each side.
    nodes: tuple[range, ...] = ()


def parse_edge_list(text: str, directed: bool | None, weights: bool | str) -> Edges:
    """`weights` says whether weights are wanted, and may name their column."""
    comments = re.match(r"(?:[ \t]*(?:[#%].*)?(?:\n|\Z))*", text).group()  # type: ignore[union-attr]
    # A title or a heading may stand above some of the comments.
    lines_below = itertools.islice(io.StringIO(text[len(comments) :]), _LINES_SAMPLED)
    all_comments = comments + "".join(line for line in lines_below if line[0] in "#%")
    declared = _declared(all_comments)
    name = weights if isinstance(weights, str) else None
    table = _table(text, comments, name or "weight")
    stated = _stated_direction(table, declared)
    if directed and stated is False:
        raise InputError("The file says that its edges have no direction.")
    if directed is None and stated is None and re.search(r"(?i)\bdirected\b", all_comments):
        raise InputError(
            "The comments use the word 'directed', but do not plainly say that the edges are. Give "
            "directed=True or directed=False (on the command line, --directed or --undirected)."
        )
    directed = bool(stated if directed is None else directed)

    values = _weights(table, declared, weights)
    # KONECT counts a line as many times as its multiplicity says.
    listed = values.sum() if values is not None and declared.weights == "positive" else len(table)
    if listed < declared.edges:
        raise InputError(
            f"The header counts {declared.edges:,} edges, but only {len(table):,} follow. Fetch "
            "the whole file, or for an excerpt take that count out."
        )
    edges = _edges(table, declared, values, directed)
    if declared.weights is not None and stated is False:
        # In KONECT, u v and v u are two edges between one pair, and not one edge listed twice.
        edges = edges._replace(pairs=np.sort(edges.pairs, axis=1))
    return edges


def as_labels(ids: Sequence[str] | np.ndarray) -> np.ndarray:
    """Ids as whole numbers if all of them are, and else as the text that they are."""
    texts = pd.Series(ids, dtype=object)
    try:
        numbers = pd.to_numeric(texts).to_numpy()
    except (ValueError, OverflowError):
        return texts.to_numpy()
    if numbers.dtype.kind == "f" and np.all(
        (numbers == np.floor(numbers)) & (abs(numbers) < 2**53)
    ):
        numbers = numbers.astype(np.int64)
    # 007 is not 7.
    padded = re.search(r"^[+-]?0\d", "\n".join(texts), re.MULTILINE)
    return numbers if numbers.dtype.kind in "iu" and not padded else texts.to_numpy()


def _declared(comments: str) -> _Declared:
    if konect := _KONECT.match(comments):
        structure, weights, *sizes = konect.groups()
        if weights == "dynamic":
            raise NotSupportedError(
                "The edges of this network appear and disappear, but a Graph does not change. "
                "Make one from the edges that are present at some moment."
            )
        edges, *counts = (int(size or 0) for size in sizes)
        nodes = tuple(range(1, count + 1) for count in counts[: 2 if structure == "bip" else 1])
        return _Declared(structure == "asym", structure == "bip", weights, edges, nodes)
    word = _SNAP_DIRECTION.search(comments)
    declared = _Declared(None if word is None else word[1] is None)
    if snap := _SNAP_SIZES.search(comments):
        return declared._replace(edges=int(snap[2]), nodes=(range(int(snap[1])),))
    return declared


def _table(text: str, comments: str, weight_name: str) -> pd.DataFrame:
    """The edges as text, indexed by line. A column with no heading goes by its number."""
    body = text[len(comments) :]
    first_line = comments.count("\n") + 1
    if body.startswith(("*", "<", "{", "[")) or "\0" in body:
        raise InputError("This is not an edge list, GraphML, GML or a Matrix Market file.")
    if "#" in body or "%" in body:
        body = _without_comments(body, comments)
    if body.partition("\n")[0].rstrip().endswith("}"):
        body = _without_dictionaries(body, weight_name)
    lines = (line for line in io.StringIO(body) if re.search(r"\w", line))
    sample = list(itertools.islice(lines, _LINES_SAMPLED))
    if not sample:
        raise InputError("The file has no edges.")
    separator = _separator(sample[-1])
    width = max(len(_fields(line, separator)) for line in sample)
    try:
        table = pd.read_csv(
            io.StringIO(body),
            sep=separator or r"\s+",
            names=range(max(width, 2)),
            dtype=object,
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError as error:
        for number, line in enumerate(body.splitlines(), first_line):
            if len(_fields(line, separator)) > max(width, 2):
                raise InputError(
                    f"Line {number} has more fields than the lines above. Give one edge a line."
                ) from error
        raise InputError("A quote is never closed. Give one edge a line.") from error
    table.index += first_line
    table = _headed(table.dropna(how="all"), comments, weight_name).dropna(axis=1, how="all")
    if table.empty:
        raise InputError("The file has no edges.")
    if not {"source", "target"} <= set(table.columns):
        raise InputError(f"Line {table.index[0]} has one node. An edge has two.")
    if separator == ";":
        # Where semicolons part the columns, the comma is the decimal mark.
        for column in table.columns.drop(["source", "target"]):
            table[column] = _with_decimal_points(table[column])
    return table


def _with_decimal_points(column: pd.Series) -> pd.Series:
    grouped = column.str.fullmatch(r"-?\d{1,3}\.\d{3}", na=False)
    if grouped.any() and column.str.fullmatch(r"-?\d*,\d+", na=False).any():
        raise InputError(
            f"Line {grouped.idxmax()} has {column[grouped].iloc[0]!r} among numbers with a decimal "
            "comma. Write it with no thousands separator."
        )
    return column.str.replace(",", ".")


def _without_comments(body: str, comments: str) -> str:
    """Among named nodes #tag may be a name, so there a comment needs a space after its mark."""
    if re.match(r"(.*\n)?\s*\d+[\s,;]+\d+\b", body):
        return re.sub(r"(?m)(^[ \t]*%|#).*", "", body)
    body = re.sub(r"(?m)(^[ \t]*[#%]|[ \t]#)([ \t#%].*)?$", "", body)
    if re.search(r"(?m)^[#%]\w", comments) and re.search(r"(?m)(^|[\s,;])[#%]\w", body):
        raise InputError(f"The first lines could be comments, or edges. {_ADD_HEADINGS}")
    return body


def _without_dictionaries(body: str, name: str) -> str:
    """NetworkX ends each line with the edge's attributes, as in 1 2 {'weight': 3}."""
    weight = re.compile(rf"'{re.escape(name)}': (?:np\.\w+\()?([^,)}}]+)")
    present = weight.search(body) is not None

    def weight_alone(match: re.Match[str]) -> str:
        found = weight.search(match[2])
        return f"{match[1]}{found[1] if found else 1}" if present else ""

    separator = re.search(r"(.)\{", body)[1]  # type: ignore[index]
    body = re.sub(r"(?m)(.)(\{.*\})[ \t]*$", weight_alone, body)
    headings = ["source", "target", name] if present else ["source", "target"]
    return separator.join(headings) + "\n" + body


def _separator(line: str) -> str | None:
    """None stands for any run of spaces and tabs."""
    if re.match(r"\s*-?\d+\s+-?\d+(\s|$)", line):
        return None
    unquoted = re.sub(r'"[^"]*"', "", line)
    return next((mark for mark in "\t;,|" if mark in unquoted.strip()), None)


def _fields(line: str, separator: str | None) -> list[str]:
    if separator is None:
        line = " ".join(line.split())
    return next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))


def _headed(table: pd.DataFrame, comments: str, weight_name: str) -> pd.DataFrame:
    """With its columns named, and without the heading row and any title above that."""
    for place, row in enumerate(table.head(_LINES_SAMPLED).to_numpy().tolist()):
        names = column_names(row)
        if names is None or any(
            re.fullmatch(r"[-+.\d]+", cell) for cell in row if heading_key(cell)
        ):
            continue
        columns = [names.index("source"), names.index("target")]
        words = [row[column] for column in columns]
        ends = table.iloc[:, columns]
        # Files that were joined repeat their heading.
        repeats = (ends == words).all(axis=1)
        # Nodes may be called node1 and node2, but then other edges name them too.
        if not ends[~repeats].isin(words).any(axis=None):
            return _named(table[~repeats].iloc[place:], names)
    table = table.dropna(axis=1, how="all")
    first = table.iloc[0].tolist()
    if len(first) < 2:
        return table
    if _is_heading(table):
        return _named(table.iloc[1:], column_names(first) or by_position(first, weight_name))
    # SNAP names the columns in its last comment.
    names = column_names(re.findall(r"[^\s,;#%]+", comments.rstrip().rpartition("\n")[2]))
    if names and len(names) == len(first):
        return _named(table, names)
    return _named(table, ["source", "target", *range(2, len(first))])


def _named(table: pd.DataFrame, names: Sequence[Hashable]) -> pd.DataFrame:
    repeated = [name for name in names if names.count(name) > 1]
    if repeated:
        raise InputError(f"Two columns are headed {repeated[0]!r}.")
    return table.set_axis(names, axis=1)


def _is_heading(table: pd.DataFrame) -> bool:
    """Whether the first row names the columns, though not with the usual words."""
    numeric = table.head(_LINES_SAMPLED).apply(pd.to_numeric, errors="coerce").notna().to_numpy()
    if len(table) < 2 or numeric[0].any() or table.iloc[0, :2].isna().any():
        return False
    if numeric[1:].all(axis=0).any():
        return True
    first, second = ends = table.iloc[0, :2].tolist()
    if table.iloc[1:, :2].isin(ends).any(axis=None):
        return False
    raise InputError(
        f"Line {table.index[0]} could be a heading, or an edge between {first!r} and {second!r}, "
        f"which no other edge touches. {_ADD_HEADINGS}"
    )


def _stated_direction(table: pd.DataFrame, declared: _Declared) -> bool | None:
    """Gephi states the direction edge by edge, in a column headed Type."""
    kinds = {heading_key(kind) for kind in table["type"].unique()} if "type" in table else set()
    if {"directed", "undirected"} <= kinds:
        raise InputError("Some edges are directed and some are not. List those both ways.")
    if kinds in ({"directed"}, {"undirected"}):
        return kinds == {"directed"}
    return declared.directed


def _weights(table: pd.DataFrame, declared: _Declared, wanted: bool | str) -> np.ndarray | None:
    """NaN stands for a weight that is not wanted and may be something else, such as a time."""
    others = table.columns.drop(["source", "target"]).tolist()
    if isinstance(wanted, str):
        if heading_key(wanted) not in others:
            headed = [name for name in others if isinstance(name, str)]
            raise unknown("column of weights", wanted, headed or ["(no column has a heading)"])
        return _numbers(table[heading_key(wanted)], True)
    for name in WEIGHT_HEADINGS:
        if name in others:
            return _numbers(table[name], wanted)
    if others and isinstance(others[0], str):
        if wanted:
            raise InputError(
                f"No column is headed weight. Name one, as in weights={others[0]!r} (on the "
                f"command line, --set weights={others[0]})."
            )
        return None
    if declared.weights == "positive":
        return _numbers(table[others[0]].fillna("1"), True) if others else np.ones(len(table))
    if not others or declared.weights == "unweighted":
        return None
    if declared.weights:
        weights = _numbers(table[others[0]], True)
        # A rating of 0 is still an edge.
        rated = declared.weights in ("weighted", "multiweighted")
        return np.where(weights == 0, np.nan, weights) if rated and not wanted else weights
    return _unheaded_weights(table, others, wanted)


def _unheaded_weights(
    table: pd.DataFrame, others: Sequence[Hashable], wanted: bool
) -> np.ndarray | None:
    ragged = table[others].isna().any(axis=1)
    if ragged.any():
        raise InputError(
            f"Line {ragged.idxmax()} has fewer fields than others. Give one edge a line, and the "
            "same columns on each."
        )
    size = len(others) + 2
    if size > 4 or (len(table) == size and table["source"].isin(["0", "1", "0.0", "1.0"]).all()):
        raise InputError(
            f"These {size} columns could be a matrix, or edges with more data. {_ADD_HEADINGS} "
            "Pass a matrix to Graph as scipy.sparse.csr_array(matrix)."
        )
    column = table[others[0]]
    if _begins_with_times(table["source"], table["target"], column):
        raise InputError(
            f"The first column looks like times, and the next two like nodes. {_ADD_HEADINGS}"
        )
    if re.match(r"\d{4}-\d\d-\d\d", column.iloc[0]):
        times = True
    else:
        weights = _numbers(column, True)
        # Seconds since 1970, as in SNAP's temporal networks.
        times = bool(np.all((weights >= 1e8) & (weights == np.floor(weights))))
    if times and wanted:
        raise InputError(f"The third column looks like times, and not weights. {_ADD_HEADINGS}")
    if times:
        return None
    return weights if wanted else np.where(weights == 0, np.nan, weights)


def _begins_with_times(first: pd.Series, second: pd.Series, third: pd.Series) -> bool:
    """Logs of contacts often have the columns time, node, node."""

    def overlap(one: pd.Series, other: pd.Series) -> float:
        ours = set(one.unique())
        theirs = set(other.unique())
        return len(ours & theirs) / len(ours | theirs)

    if (second == third).any() or overlap(second, third) < max(1 / 3, 2 * overlap(first, second)):
        return False
    times = pd.to_numeric(first, errors="coerce")
    return bool(times.is_monotonic_increasing and times.nunique() > 1)


def _numbers(column: pd.Series, required: bool) -> np.ndarray:
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float)
    bad = ~np.isfinite(numbers)
    if required and bad.any():
        line = column.index[bad][0]
        value = column[bad].fillna("").iloc[0]
        advice = "" if isinstance(column.name, str) else f" {_ADD_HEADINGS}"
        raise InputError(f"Line {line} has {value!r} where a weight should be.{advice}")
    return numbers


def _edges(
    table: pd.DataFrame, declared: _Declared, weights: np.ndarray | None, directed: bool
) -> Edges:
    codes, ids = pd.factorize(table[["source", "target"]].to_numpy().ravel())
    if np.any(codes < 0):
        line = table.index[np.argmax(codes < 0) // 2]
        raise InputError(f"Line {line} has one node. An edge has two.")
    labels = as_labels([text.strip() for text in ids])
    if labels.dtype == object:
        _check_one_kind(labels, codes, table.index)
    ends = labels[codes].reshape(-1, 2)
    numbered = labels.dtype.kind in "iu"
    memory.require(
        64 * sum(map(len, declared.nodes)), "The nodes that the header counts", "Check the header."
    )
    if declared.bipartite:
        # The two sides are numbered apart, so the same id on each is two nodes.
        sides: list[str] = []
        pairs = np.zeros(ends.shape, np.int64)
        for side, prefix in enumerate("LR"):
            own = np.unique(ends[:, side])
            own = np.union1d(own, np.array(declared.nodes[side], own.dtype)) if numbered else own
            pairs[:, side] = len(sides) + np.searchsorted(own, ends[:, side])
            sides += [f"{prefix}{node}" for node in own]
        return Edges(pairs, len(sides), Labels(sides), weights, directed)
    edges = from_ends(ends, weights, directed)
    # A node with no edge shows only in the header's count.
    every = declared.nodes[0] if declared.nodes else range(0)
    if (
        numbered
        and edges.size < len(every)
        and int(ends.min()) in every
        and int(ends.max()) in every
    ):
        return among(edges, every)
    return edges


def _check_one_kind(labels: np.ndarray, codes: np.ndarray, lines: pd.Index) -> None:
    """Among numbered nodes, a lone line of words is a note or a total, and no edge."""
    words = pd.to_numeric(pd.Series(labels), errors="coerce").isna().to_numpy()
    rows = np.unique(np.flatnonzero(words[codes]) // 2)
    if len(rows) == 1 and len(lines) > 2:
        raise InputError(
            f"Line {lines[rows[0]]} has {labels[words][0]!r}, where all other lines have numbered "
            "nodes. If it is no edge, begin the line with '# '."
        )
