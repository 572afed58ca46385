"""Which runs the stored chunks hold, and which are still to compute.

The chunks may have been cut in different ways, and may overlap: a sweep can have been asked for
other numbers of realizations, or been run on another kind of device. Each run is taken from one.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from jaxca.sweeping.store import Store
from jaxca.sweeping.tiling import Chunk


class Piece(NamedTuple):
    """The part of a stored chunk that is used."""

    stored: Chunk
    used: Chunk


class _Span(NamedTuple):
    """A range of realizations, and the chunk that holds them, if any does."""

    first: int
    end: int
    stored: Chunk | None


class Coverage:
    """Found from one listing of the folder. No chunk is opened."""

    def __init__(self, store: Store, realizations: int) -> None:
        self._places = store.places
        stored = store.stored_chunks()
        edges = {0, len(self._places)}
        for chunk in stored:
            edges.update(self._extent(chunk))
        #: The points between two edges are in the same chunks, and so share a list of spans.
        self._edges = sorted(edges)
        holders = defaultdict(list)
        for chunk in stored:
            for stretch in self._stretches(chunk):
                holders[stretch].append(chunk)
        # Single runs can be taken out of a chunk, but moments cannot be taken apart.
        choose = _with_cuts if store.manifest["study"]["keep"] == "runs" else _without_cuts
        self._spans = [
            _with_gaps(choose(holders[stretch], realizations), realizations)
            for stretch in range(len(self._edges) - 1)
        ]

    @property
    def complete(self) -> bool:
        return all(span.stored is not None for spans in self._spans for span in spans)

    def missing(self, chunks: Iterable[Chunk]) -> list[Chunk]:
        """What is left to compute of these."""
        missing = []
        for chunk in chunks:
            gaps = [
                (low, high, [span[:2] for span in spans if span.stored is None])
                for low, high, spans in self._overlaps(chunk)
            ]
            for ranges, alike in groupby(gaps, key=lambda item: item[2]):
                lows, highs, _ = zip(*alike, strict=True)
                for first, end in ranges:
                    first, end = max(first, chunk.first), min(end, chunk.end)
                    missing.append(chunk.part(slice(lows[0], highs[-1]), first, end))
        return missing

    def pieces(self, chunks: Iterable[Chunk]) -> list[Piece]:
        """What is stored of these. A piece that lies across two goes with the first."""
        return [
            Piece(span.stored, chunk.part(slice(low, high), span.first, span.end))
            for chunk in chunks
            for low, high, spans in self._overlaps(chunk)
            for span in spans
            if span.stored is not None and span.first >= chunk.first
        ]

    def _extent(self, chunk: Chunk) -> tuple[int, int]:
        start = int(self._places[chunk.points[0]])
        return start, start + len(chunk.points)

    def _stretches(self, chunk: Chunk) -> range:
        start, stop = self._extent(chunk)
        return range(bisect_right(self._edges, start) - 1, bisect_left(self._edges, stop))

    def _overlaps(self, chunk: Chunk) -> Iterator[tuple[int, int, list[_Span]]]:
        """Ranges of the chunk's points, each with the spans that reach into its realizations."""
        start, stop = self._extent(chunk)
        for stretch in self._stretches(chunk):
            low, high = self._edges[stretch : stretch + 2]
            spans = self._spans[stretch]
            earliest = bisect_right(spans, chunk.first, key=lambda span: span.end)
            latest = bisect_left(spans, chunk.end, key=lambda span: span.first)
            yield max(low, start) - start, min(high, stop) - start, spans[earliest:latest]


def _with_cuts(chunks: list[Chunk], realizations: int) -> list[_Span]:
    spans, reached = [], 0
    for chunk in sorted(chunks, key=lambda chunk: (chunk.first, -chunk.end)):
        first, end = max(chunk.first, reached), min(chunk.end, realizations)
        if first < end:
            spans.append(_Span(first, end, chunk))
            reached = end
    return spans


def _without_cuts(chunks: list[Chunk], realizations: int) -> list[_Span]:
    """The chunks that hold the most without overlapping, by weighted interval scheduling."""
    fitting = [chunk for chunk in chunks if chunk.end <= realizations]
    fitting.sort(key=lambda chunk: (chunk.end, chunk.first))
    ends = [chunk.end for chunk in fitting]
    # most[n] is the largest number of realizations that the first n chunks can give.
    most = [0]
    for chunk in fitting:
        with_it = most[bisect_right(ends, chunk.first)] + chunk.end - chunk.first
        most.append(max(most[-1], with_it))
    spans, count = [], len(fitting)
    while count:
        if most[count] == most[count - 1]:
            count -= 1
            continue
        chunk = fitting[count - 1]
        spans.append(_Span(chunk.first, chunk.end, chunk))
        count = bisect_right(ends, chunk.first)
    return spans[::-1]


def _with_gaps(spans: list[_Span], realizations: int) -> list[_Span]:
    held = {span.first: span.stored for span in spans}
    cuts = sorted({0, realizations, *held, *(span.end for span in spans)})
    return [_Span(first, end, held.get(first)) for first, end in pairwise(cuts)]
