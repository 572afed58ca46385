"""A sweep's folder: the manifest, the table of points, chunks and checkpoints.

Nothing here depends on a lock, since on a cluster locks may be local to a node, or missing. Files
appear whole, a chunk's name says which runs it holds, and two writers of a chunk write the same.
"""

import copy
import io
import json
import os
import re
import secrets
import sys
import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr

from jaxca.errors import InputError, NotSupportedError, first_line
from jaxca.io import checkpoints, storage
from jaxca.simulation.simulator import Entries
from jaxca.sweeping import tiling
from jaxca.sweeping.schema import Layer, Manifest
from jaxca.sweeping.tiling import Chunk

FORMAT_VERSION = 2
_FORMAT = "jaxca sweep"
_OWN = re.compile(r"manifest\.json|points(-\w+)?\.nc|chunks|checkpoints|locks|\..*")
_CHUNK_NAME = re.compile(r"p(\d{7})-r(\d{10})-([1-9]\d*)x([1-9]\d*)")
# A temporary file as old as this was left by a writer that was killed.
_STALE_SECONDS = 3600
# NFS remembers for up to a minute that a file was not there.
_CACHE_SECONDS = 90


class Damaged(Exception):
    """A chunk is there, but is not what was written."""


class Store:
    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self.manifest: Manifest = {}
        self.points = xr.Dataset()
        self._keeps_checkpoints = True

    @property
    def version(self) -> int:
        return self.manifest["format_version"]

    def read(self) -> bool:
        """Take in the manifest and the points, if there are any."""
        path = self.folder / "manifest.json"
        if not path.is_file():
            return False
        try:
            manifest = json.loads(path.read_bytes())
            version = manifest["format_version"] if manifest["format"] == _FORMAT else None
            if version in (1, FORMAT_VERSION):
                manifest = _with_whole_numbers(manifest)
                self.hold(manifest, _parse(self._points_path(manifest), manifest["id"]))
                return True
        except (ValueError, KeyError, TypeError, Damaged, FileNotFoundError) as error:
            raise InputError(
                f"{self.folder} is damaged, or is no sweep: {first_line(error)}"
            ) from error
        raise NotSupportedError(
            f"{self.folder} has the format version {version}, and this jaxca reads versions up to "
            f"{FORMAT_VERSION}. Upgrade jaxca."
        )

    def hold(self, manifest: Manifest, points: xr.Dataset) -> None:
        """Stand for this sweep, without writing it."""
        self.manifest = {"format": _FORMAT, "format_version": FORMAT_VERSION, **manifest}
        self.points, self.group_of = points, points["group"].values.ravel()
        #: The points of each group, and each point's place when the groups are put in a row.
        self.members = tiling.members(self.group_of)
        self._row = np.concatenate(self.members)
        self.places = np.argsort(self._row)
        # In format 1 only the layers told how far a chunk reaches. Those chunks keep their names.
        old_layers = self.manifest.get("format_1_layers", [])
        if self.version == 1:
            old_layers = self.manifest["layers"]
        self._old_chunks = {chunk.name: chunk for chunk in tiling.chunks(old_layers, self.members)}

    def check_usable(self) -> None:
        """Refuse a folder that holds something else, or the chunks of a lost manifest."""
        storage.check_writable(self.folder / "manifest.json", overwrite=True)
        # In this order, since another job writes its chunks only after the manifest.
        chunks, names = _stems(self.folder / "chunks", ".nc"), _names(self.folder)
        if "manifest.json" in names:
            return
        others = [name for name in names if not _OWN.fullmatch(name)]
        if others or chunks:
            raise InputError(
                f"{self.folder} holds {(others or ['chunks'])[0]} but no sweep's manifest. Choose "
                "a new or empty folder."
            )

    def create(self) -> bool:
        """Write what is held. False if another job was first, whose sweep has then been read."""
        # The manifest goes last, so that a store is either whole or not yet there.
        table = self._points_path(self.manifest)
        self._write_table(table, self.points)
        draft = self.folder / f".{secrets.token_hex(8)}.partial"
        storage.write_json(dict(self.manifest), draft, overwrite=True)
        try:
            # The file server makes a link for only one of two jobs, whatever their nodes cache.
            os.link(draft, self.folder / "manifest.json")
        except FileExistsError:
            self._await_manifest()
            if table != self._points_path(self.manifest):
                table.unlink(missing_ok=True)
            return False
        except OSError:
            # A file system with no links. Jobs of one study still agree on its id.
            draft.replace(self.folder / "manifest.json")
        finally:
            draft.unlink(missing_ok=True)
        return True

    def write(self) -> None:
        storage.write_json(dict(self.manifest), self.folder / "manifest.json", overwrite=True)

    def upgrade(self, old_layers: list[Layer], digests: np.ndarray) -> None:
        """From format 1, given the layers that it had and the points' digests without their code.

        No chunk changes, and the store is in format 1 until the manifest is replaced.
        """
        column = self.points["digest"]
        points = self.points.assign(digest=column.copy(data=digests.reshape(column.shape)))
        changes: Manifest = {"format_version": FORMAT_VERSION, "format_1_layers": old_layers}
        self.hold(self.manifest | changes, points)
        self._write_table(self._points_path(self.manifest), points)
        self.write()

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Spares a second process the same work, where the file system can tell of the first.

        The operating system lets go of the lock when its holder dies.
        """
        (self.folder / "locks").mkdir(exist_ok=True)
        with (self.folder / "locks" / name).open("a") as file:
            if _held_by_another(file.fileno()):
                raise InputError(
                    f"Another process is already writing {self.folder} ({name}). Wait for it, or "
                    "give each process its own shard."
                )
            yield

    @property
    def realizations(self) -> int:
        return self.manifest["layers"][-1]["end"]

    def chunks(self) -> Iterator[Chunk]:
        """Those that the sweep is cut into now."""
        return tiling.chunks(self.manifest["layers"], self.members)

    def stored_chunks(self) -> list[Chunk]:
        """Those that have a file, however the sweep was cut when they were written."""
        return self._named(self.folder / "chunks", ".nc")

    def path(self, chunk: Chunk) -> Path:
        return self.folder / "chunks" / f"{self._stem(chunk)}.nc"

    def read_chunk(self, chunk: Chunk) -> xr.Dataset | None:
        """None if it has not been written."""
        try:
            content = _parse(self.path(chunk), self.manifest["id"])
        except FileNotFoundError:
            return None
        if content.attrs.get("chunk") != self._stem(chunk):
            raise Damaged(f"{self.path(chunk)} has another chunk in it")
        return content

    def write_chunk(self, chunk: Chunk, content: xr.Dataset) -> None:
        self._write_table(self.path(chunk), content.assign_attrs(chunk=self._stem(chunk)))
        self._checkpoint(chunk).unlink(missing_ok=True)

    def without_checkpoints(self) -> "Store":
        """The same store, for work that neither reads checkpoints nor leaves any."""
        store = copy.copy(self)
        store._keeps_checkpoints = False
        return store

    def drop_checkpoints(self, groups: Collection[int]) -> None:
        for chunk in self._named(self.folder / "checkpoints", ".npz"):
            if chunk.group in groups:
                self._checkpoint(chunk).unlink(missing_ok=True)

    def read_checkpoint(self, chunk: Chunk) -> checkpoints.Checkpoint | None:
        """None if there is none. A damaged one only costs the time that it would have saved."""
        with suppress(checkpoints.UnreadableCheckpoint):
            saved = checkpoints.read(self._checkpoint(chunk))
            if self._keeps_checkpoints and saved and saved.identity == self.manifest["id"]:
                return saved
        return None

    def write_checkpoint(self, chunk: Chunk, entries: Entries) -> None:
        if self._keeps_checkpoints:
            checkpoints.write(self._checkpoint(chunk), self.manifest["id"], entries)

    def tidy(self) -> None:
        for path in self.folder.rglob(".*.partial"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _STALE_SECONDS:
                    path.unlink()

    def _await_manifest(self) -> None:
        deadline = time.monotonic() + _CACHE_SECONDS
        while not self.read():
            if time.monotonic() > deadline:
                raise InputError(
                    f"Another job has made {self.folder / 'manifest.json'}, but this machine "
                    "cannot read it yet. Run the same command again."
                )
            time.sleep(0.5)

    def _points_path(self, manifest: Manifest) -> Path:
        # With the id in its name, a job that begins another study here cannot replace it.
        name = "points" if manifest["format_version"] == 1 else f"points-{manifest['id']}"
        return self.folder / f"{name}.nc"

    def _stem(self, chunk: Chunk) -> str:
        old = self._old_chunks.get(chunk.name)
        if old is not None and (len(old.points), old.end) == (len(chunk.points), chunk.end):
            return chunk.name
        return f"{chunk.name}-{len(chunk.points)}x{chunk.end - chunk.first}"

    def _named(self, folder: Path, suffix: str) -> list[Chunk]:
        """The chunks that the files in a folder are named after."""
        chunks = []
        for stem in _stems(folder, suffix):
            if stem in self._old_chunks:
                chunks.append(self._old_chunks[stem])
            elif match := _CHUNK_NAME.fullmatch(stem):
                point, first, width, depth = map(int, match.groups())
                # A file from a larger sweep may have been copied here.
                if point >= len(self.places) or self.places[point] + width > len(self.places):
                    continue
                points = self._row[self.places[point] :][:width]
                chunks.append(Chunk(int(self.group_of[point]), points, first, first + depth, depth))
        return chunks

    def _checkpoint(self, chunk: Chunk) -> Path:
        return self.folder / "checkpoints" / f"{self._stem(chunk)}.npz"

    def _write_table(self, path: Path, content: xr.Dataset) -> None:
        # Built in memory, since HDF5 does not recover from a write that fails.
        data = io.BytesIO()
        marked = content.assign_attrs(id=self.manifest["id"], checksum=_checksum(content))
        marked.to_netcdf(data, engine="h5netcdf")
        with storage.new_file(path, overwrite=True) as partial:
            partial.write_bytes(data.getvalue())


def _with_whole_numbers(manifest: dict[str, Any]) -> Manifest:
    """JSON has one kind of number, so a tool that rewrites the file may turn 8 into 8.0."""

    def whole(text: str) -> int:
        if not float(text).is_integer():
            raise ValueError(f"its manifest has {text} in place of a whole number")
        return int(float(text))

    def converted(entries: dict[str, Any], *keys: str) -> dict[str, Any]:
        chosen = {key: entries[key] for key in keys if key in entries}
        return entries | json.loads(json.dumps(chosen), parse_float=whole)

    manifest = converted(manifest, "format_version", "layers", "format_1_layers", "levels")
    variables = {name: converted(item, "shape") for name, item in manifest["variables"].items()}
    study = converted(manifest["study"], "seed")
    return cast(Manifest, manifest | {"study": study, "variables": variables})


def _names(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _stems(folder: Path, suffix: str) -> list[str]:
    return [name.removesuffix(suffix) for name in _names(folder) if name.endswith(suffix)]


def _held_by_another(descriptor: int) -> bool:
    """Takes the lock if it is free. False too if the file system has no locks."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _parse(path: Path, identity: str) -> xr.Dataset:
    data = io.BytesIO(path.read_bytes())
    try:
        content = xr.load_dataset(data, engine="h5netcdf")
    except MemoryError:
        # A damaged chunk gets deleted, and nothing is wrong with this one.
        raise
    except Exception as error:
        raise Damaged(f"{path} cannot be read") from error
    if (content.attrs.get("id"), content.attrs.get("checksum")) != (identity, _checksum(content)):
        raise Damaged(f"{path} is not as this sweep wrote it")
    return content


def _checksum(content: xr.Dataset) -> int:
    checksum = 0
    for _, variable in sorted(content.variables.items()):
        values = variable.values
        text = values.dtype.kind in "OUT"
        data = "\0".join(values.ravel().tolist()).encode() if text else values.tobytes()
        checksum = zlib.crc32(data, checksum)
    return checksum
