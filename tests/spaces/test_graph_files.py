import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import networkx as nx
import numpy as np
import pytest
from scipy.io import mmwrite

from jaxca import InputError, read_graph

PATH = {(10, 2): 1, (2, 7): 1}
WEIGHTED = {(10, 2): 0.5, (2, 7): 3}
NAMED = {("New York", "NA"): 1, ("NA", "Zürich"): 1}


def links(graph):
    """The weight of each link (from, to), under the labels."""
    labels, (starts, nodes) = graph.labels.tolist(), graph.rows
    return {
        (labels[nodes[edge]], labels[node]): graph.weights[edge] if graph.weighted else 1
        for node in range(graph.size)
        for edge in range(starts[node], starts[node + 1])
    }


def mutual(edges):
    return edges | {(v, u): weight for (u, v), weight in edges.items()}


@pytest.fixture
def read(tmp_path):
    def read(content, name="edges.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_graph(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10 2\n2 7", mutual(PATH)),
        ("10\t2\r\n2\t10\r\n\r\n2\t7\r\n7\t2\r\n7\t7\r\n", mutual(PATH | {(7, 7): 1})),
        ("# Directed graph: x\n# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n10\t2\n2\t7\n", PATH),
        ("# Undirected graph: x\n10\t2\n#3 4\n#4 5\n2\t7 # the last\n", mutual(PATH)),
        ("% asym unweighted\n10 2 1 1082008561\n2\t7 1 1082008562 \n", PATH),
        ("My network\n\n# Directed graph: x\n10\t2\n2\t7\n", PATH),
        ("# Directed\nhead,tail\n10,2\n2,7\n", PATH),
        ("% asym weighted\n10 2 0\n2 7 5\n", PATH),
        ("% bip unweighted\n% 2 2 1\n1 1\n2 1\n", mutual({("L1", "R1"): 1, ("L2", "R1"): 1})),
        ("10 2 1082040961\n2 7 1082155839\n10 2 1082414391\n", mutual(PATH)),
        ("10,2,0\n2,7,20\n", mutual(PATH)),
        ("\ufeffnode_1,node_2\n10,2\n2,7\n", mutual(PATH)),
        ("numeric_id_1, numeric_id_2\n10, 2\n2, 7\n", mutual(PATH)),
        ("t i j\n20 10 2\n40 2 7\n", mutual(PATH)),
        ("My network;;\n;;\nId;Target;Source;Type\n0;2;10;Directed\n1;7;2;Directed\n;;;\n", PATH),
        ('"","from","to"\n"1",10,2\n"2",2,7\n', mutual(PATH)),
        ("1.0e+01 2.0e+00\n2.0e+00 7.0e+00\n", mutual(PATH)),
        ("10 2 {}\n2 7 {'colour': 'red'}\n", mutual(PATH)),
        ("New York\tNA\nNA\tZürich\n", mutual(NAMED)),
        ("from,to\n#a,#b\n", mutual({("#a", "#b"): 1})),
        ("node1 node2\nnode2 x\n", mutual({("node1", "node2"): 1, ("node2", "x"): 1})),
        ("go to\nfrom to\n", mutual({("go", "to"): 1, ("from", "to"): 1})),
        ("u,v\na,b\nu,v\nb,c\n", mutual({("a", "b"): 1, ("b", "c"): 1})),
        ("007 7\n", mutual({("007", "7"): 1})),
        ("116374117927631468606 3\n", mutual({("116374117927631468606", "3"): 1})),
    ],
)
def test_edge_lists_as_they_are_published(read, text, expected):
    assert links(read(text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10 2 .5\n2 7 3\n7 2 3\n2 10 .5\n7 10 0\n", mutual(WEIGHTED)),
        ("My network\n% asym posweighted\n10 2 .5\n2 7 3\n", WEIGHTED),
        ("% asym posweighted\n10 2 .5\n2 7 3\n", WEIGHTED),
        ("% sym multiposweighted\n10 2 .5 1\n2 7 1 2\n7 2 2 3\n", mutual(WEIGHTED)),
        ("% sym positive\n10 2\n2 7\n7 2\n2 7\n", mutual(PATH | {(2, 7): 3})),
        ("# Directed\n# FromNodeId ToNodeId Sign\n10 2 -1\n2 7 1\n", PATH | {(10, 2): -1}),
        ("10,2,0.5,1289241911.7\n2,7,3,1289241941.5\n", mutual(WEIGHTED)),
        ("Source;Target;Year;Weight\n10;2;1999;0,5\n2;7;2001;3\n", mutual(WEIGHTED)),
        ("10 2 {'weight': 0.5}\n2 7 {'a': 1, 'weight': np.float64(3.0)}\n", mutual(WEIGHTED)),
    ],
)
def test_weights_in_edge_lists(read, text, expected):
    assert links(read(text, weights=True)) == expected
    assert "left out" in read(text).remarks()["edge_weights"]


def test_the_caller_may_give_the_direction_and_the_column(read):
    assert links(read("a,b,km\n10,2,.5\n2,7,3\n", directed=True, weights="km")) == WEIGHTED
    assert links(read("% asym unweighted\n10 2\n2 7\n", directed=False)) == mutual(PATH)


def test_nodes_that_only_the_header_counts(read):
    assert read("% sym unweighted\n% 1 3 3\n1 3\n").labels.tolist() == [1, 2, 3]
    assert read("# Nodes: 3 Edges: 1\n0 2\n").labels.tolist() == [0, 1, 2]
    assert read("% bip unweighted\n% 1 1 2\n1 2\n").labels.tolist() == ["L1", "R1", "R2"]


def test_compressed_files_and_archives(read):
    text = b"% asym unweighted\n10 2\n2 7\n"
    tarred, zipped = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tarred, mode="w:bz2") as tar, zipfile.ZipFile(zipped, "w") as archive:
        for name, content in (("x/README.x", b"About"), ("x/out.x", text)):
            archive.writestr(name, content)
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    packed = {
        "x.txt.gz": gzip.compress(text),
        "x.bz2": bz2.compress(text),
        "x.XZ": lzma.compress(text),
        "download.tsv.x.tar.bz2": tarred.getvalue(),
        "x.zip": zipped.getvalue(),
    }
    for name, content in packed.items():
        assert links(read(content, name)) == PATH
        with pytest.raises(InputError, match="Cannot read"):
            read(content[:-20], name)


@pytest.mark.parametrize("write", [nx.write_graphml, nx.write_gml])
@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("edges", [WEIGHTED, NAMED])
def test_graphml_and_gml(tmp_path, write, kind, edges):
    network = kind([(u, v, {"weight": weight}) for (u, v), weight in edges.items()])
    write(network, tmp_path / "network.gz")
    expected = edges if network.is_directed() else mutual(edges)
    assert links(read_graph(tmp_path / "network.gz", weights=True)) == expected


def test_gml_with_no_labels_and_a_repeated_edge(read):
    nodes = "".join(f"node [ id {node} ]\n" for node in (10, 2, 7))
    edges = "".join(
        f"edge [ source {u} target {v} value {w} ]\n"
        for u, v, w in [(10, 2, 0.5), (2, 7, 1), (2, 7, 2)]
    )
    text = f'Creator "a script"\ngraph\n[\ndirected 1\n{nodes}{edges}]\n'
    assert links(read(text, weights=True)) == WEIGHTED


def test_the_size_line_of_a_matrix_market_file_is_no_edge(tmp_path):
    mmwrite(tmp_path / "path.mtx", nx.to_scipy_sparse_array(nx.path_graph(3)), symmetry="symmetric")
    assert links(read_graph(tmp_path / "path.mtx")) == mutual({(1, 2): 1, (2, 3): 1})


def test_a_matrix_market_banner_with_one_percent_sign(read):
    text = "%MatrixMarket matrix coordinate real symmetric\n3 3 2\n2 1 0.5\n3 2 3\n"
    assert links(read(text, weights=True)) == mutual({(1, 2): 0.5, (2, 3): 3})


def test_a_long_list_gives_the_graph_that_networkx_reads(tmp_path):
    edges = np.random.default_rng(0).integers(0, 900, (5000, 2)) * 7
    np.savetxt(tmp_path / "edges.txt", edges, "%d", header="Directed graph")
    network = nx.read_edgelist(tmp_path / "edges.txt", create_using=nx.DiGraph, nodetype=int)
    assert set(links(read_graph(tmp_path / "edges.txt"))) == set(network.edges)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no edges"),
        ("# only\nsource,target\n", {}, "no edges"),
        ("# x\n1 2\n3\n", {}, "Line 3 has one node"),
        ("1\n2\n", {}, "Line 1 has one node"),
        ("# Nodes: 9 Edges: 30\n1 2\n", {}, "counts 30 edges, but only 1"),
        ("% sym unweighted\n% 1 9000000000000 9\n1 2\n", {}, "header counts"),
        ("% sym dynamic\n1 2 +1 5\n", {}, "appear and disappear"),
        ("% sym unweighted\n1 2\n", {"directed": True}, "no direction"),
        ("# directed: false\n1 2\n", {}, "Give directed=True or directed=False"),
        ("# Actors who were directed by one person\n1 2\n", {}, "do not plainly say"),
        ("1 2 1082040961\n", {"weights": True}, "looks like times"),
        ("1 2\n2 3\n", {"weights": True}, "no edge has a weight"),
        ("from,to,weight\n1,2,3\n2,3,\n", {"weights": True}, "Line 3 has '' where a weight"),
        ("from;to;weight\n1;2;0,5\n2;3;1.200\n", {}, "no thousands separator"),
        ("hero,comic\nAna,Ben\nBen,Cy\n", {}, "Line 1 could be a heading"),
        ("A binds B\nB binds C\n", {}, "'B' where a weight"),
        ("0 1 2\n1 2\n", {}, "Line 2 has fewer fields"),
        ("1 2\n" * 40 + "1 2 3 4\n", {}, "Line 41 has more"),
        ("0,1,0\n1,0,1\n0,1,0\n", {}, "could be a matrix"),
        ("1 2\n2 3\nTotal 2\n", {}, "Line 3 has 'Total'"),
        ("#a #b\nc #a\n", {}, "could be comments"),
        ("*Vertices 3\n*Edges\n1 2\n", {}, "not an edge list"),
        ("graph [ node [ id 1 ", {}, "not valid GML"),
        ("<graphml><graph>", {}, "not valid GraphML"),
        ("é a".encode("latin-1"), {}, "not UTF-8"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)
