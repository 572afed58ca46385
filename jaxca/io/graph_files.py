"""`read_graph`: a network from a file, in the formats in which networks are published."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from os import PathLike
from pathlib import Path, PurePath
from types import ModuleType
from typing import TYPE_CHECKING

from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError, first_line, reworded
from jaxca.io.edge_list import as_labels, parse_edge_list
from jaxca.spaces.graph import Graph

if TYPE_CHECKING:
    import networkx

_DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".tgz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
_DAMAGED = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError)
#: The file to take from an archive of several. KONECT calls it out.NAME.
_NETWORK_FILE = re.compile(r"out\..+|.+\.(gml|graphml|edges|edgelist|mtx)", re.IGNORECASE)
_GML_START = re.compile(r"^\s*graph\s*\[", re.MULTILINE)


def read_graph(
    path: str | PathLike[str], directed: bool | None = None, *, weights: bool | str = False
) -> Graph:
    """A network from an edge list, GraphML, GML or Matrix Market file, which may be compressed.

    The graph is directed if the file says so, unless `directed` says otherwise. Weights are left
    out unless `weights` is true, or names the column or the attribute that holds them.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"read_graph takes the path of a file, not {type(path).__name__}.")
    directed = None if directed is None else checks.flag("directed", directed)
    try:
        content = _content(Path(path).expanduser())
    except (*_DAMAGED, tarfile.TarError, zipfile.BadZipFile) as error:
        cause = error if isinstance(error, InputError) else first_line(error)
        raise InputError(f"Cannot read {path}: {cause}") from error
    try:
        return _graph(content, directed, weights)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except InputError as error:
        raise reworded(error, f"{path}: {error}") from error


def _content(path: Path) -> bytes:
    content = path.read_bytes()
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]]
    if path.suffix.lower() in _DECOMPRESS:
        content = _DECOMPRESS[path.suffix.lower()](content)
    if ".zip" in suffixes:
        with zipfile.ZipFile(io.BytesIO(content)) as zipped:
            return zipped.read(_member([name for name in zipped.namelist() if name[-1] != "/"]))
    if ".tar" in suffixes or ".tgz" in suffixes:
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            file = tar.extractfile(_member([member.name for member in tar if member.isfile()]))
            assert file is not None
            return file.read()
    return content


def _member(names: list[str]) -> str:
    names = [name for name in names if not PurePath(name).name.startswith(".")]
    likely = [name for name in names if _NETWORK_FILE.fullmatch(PurePath(name).name)] or names
    if len(likely) != 1:
        raise InputError(f"it holds {len(likely)} files. Unpack the one with the network.")
    return likely[0]


def _graph(content: bytes, directed: bool | None, weights: bool | str) -> Graph:
    if b"<graphml" in content[:4096]:
        network = _through_networkx("GraphML", lambda nx: nx.read_graphml(io.BytesIO(content)))
        # igraph and yEd number the nodes n0, n1, … and keep their names in an attribute.
        made_up = all(re.fullmatch(r"n\d+", node) for node in network)
        return _from_networkx(network, ("name", "label") if made_up else (), directed, weights)
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    if _GML_START.search(text, 0, 4096):
        # Published files repeat edges without declaring that they do.
        if not re.search(r"\bmultigraph\s+\d", text):
            text = _GML_START.sub("graph [ multigraph 1 ", text, 1)
        network = _through_networkx("GML", lambda nx: nx.parse_gml(text, label=None))
        return _from_networkx(network, ("label", "name"), directed, weights)
    # Many published files have one % too few.
    if text.startswith(("%%MatrixMarket", "%MatrixMarket")):
        return _from_matrix_market(text, directed, weights)
    return Graph(parse_edge_list(text, directed, weights), weights=weights)


def _through_networkx(
    kind: str, read: Callable[[ModuleType], "networkx.Graph"]
) -> "networkx.Graph":
    try:
        import networkx
    except ImportError as error:
        raise NotSupportedError(f'{kind} needs NetworkX: pip install "jaxca[networks]".') from error
    try:
        return read(networkx)
    except (networkx.NetworkXException, SyntaxError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"This is not valid {kind} ({first_line(error)}).") from error


def _from_networkx(
    network: "networkx.Graph", named_by: tuple[str, ...], directed: bool | None, weights: bool | str
) -> Graph:
    """`named_by` lists the attributes that label the nodes better than their ids, if distinct."""
    import networkx

    if directed and not network.is_directed():
        raise InputError("The file says that its edges have no direction.")
    names = list(network)
    for attribute in named_by:
        given = [name for _, name in network.nodes(data=attribute)]
        if None not in given and len(set(map(str, given))) == len(given):
            names = given
            break
    labels = as_labels([str(name) for name in names]).tolist()
    network = networkx.relabel_nodes(network, dict(zip(network, labels, strict=True)))
    attributes = [data for _, _, data in network.edges(data=True)]
    if not any("weight" in data for data in attributes):
        # Gephi capitalises the name, and Newman's collection says "value".
        for data in attributes:
            for name in data.keys() & {"Weight", "value"}:
                data["weight"] = data[name]
    return Graph(network, directed, weights=weights)


def _from_matrix_market(text: str, directed: bool | None, weights: bool | str) -> Graph:
    from scipy import io as scipy_io
    from scipy import sparse

    try:
        matrix = sparse.coo_array(scipy_io.mmread(io.StringIO(text)))
    except (ValueError, OverflowError) as error:
        raise InputError(f"This is not a valid Matrix Market file ({error}).") from error
    if directed is None:
        directed = "general" in text.partition("\n")[0].lower()
    return Graph(matrix, directed, range(1, matrix.shape[0] + 1), weights=weights)
