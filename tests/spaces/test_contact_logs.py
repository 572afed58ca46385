"""Tables of contacts, whose ends need not be the first two columns."""

import pytest

import jaxca


def read(tmp_path, text, **options):
    file = tmp_path / "contacts.txt"
    file.write_text(text)
    return jaxca.read_graph(file, **options)


def test_ends_that_are_headed_alike_are_found(tmp_path):
    graph = read(tmp_path, "day,person1,person2\n1,101,102\n2,101,103\n")
    assert list(graph.labels) == [101, 102, 103]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("contact_id,case,contact,weight\n1,101,102,2\n2,101,103,1\n", "which two columns"),
        ("20 1 2\n40 1 2\n60 2 3\n80 3 1\n", "looks like times"),
        ("from,to,weight\na,b,5\nb,a,5\nb,c,1\n", "listed both ways, and others are not"),
    ],
)
def test_a_log_that_could_be_read_in_two_ways_is_refused(tmp_path, text, cause):
    with pytest.raises(jaxca.InputError, match=cause):
        read(tmp_path, text, weights=True)
