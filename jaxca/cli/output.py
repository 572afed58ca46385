"""Where a command's results go."""

import hashlib
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from jaxca.cli.options import Options
from jaxca.io import storage


def unused(stem: str, suffix: str) -> Path:
    return next(path for path in _numbered(stem, suffix) if not path.exists())


def refresh(wanted: Path, write: Callable[[Path], None]) -> Path:
    """Write a file that every run of a command writes anew, and give the name that it got.

    Only what the command itself wrote is replaced. A file that someone has changed or put there is
    kept, and the new one gets a number.
    """
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder) / wanted.name)
        content = (Path(folder) / wanted.name).read_bytes()
    names = _numbered(str(wanted.with_suffix("")), wanted.suffix)
    target = next(path for path in names if _may_replace(path, content))
    for path, data in ((target, content), (_record(target), _digest(content))):
        with storage.new_file(path, overwrite=True) as partial:
            partial.write_bytes(data)
    if target != wanted:
        print(f"{wanted} may have been edited, so it is kept as it is.", file=sys.stderr)
    return target


def _may_replace(path: Path, content: bytes) -> bool:
    if not path.is_file():
        return not path.exists()
    present = path.read_bytes()
    record = _record(path)
    return present == content or (record.is_file() and record.read_bytes() == _digest(present))


def _record(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _numbered(stem: str, suffix: str) -> Iterator[Path]:
    yield Path(stem + suffix)
    for number in itertools.count(2):
        yield Path(f"{stem}-{number}{suffix}")


def deliver(
    options: Options,
    stem: str,
    suffix: str,
    save: Callable[[Path, bool], list[Path]],
    summary: Mapping[str, object],
    text: str,
    further: Callable[[], list[Path]] = list,
) -> None:
    """Save and print. The findings are printed even if saving fails.

    `further` writes the files that have names of their own.
    """
    files: list[Path] = []
    try:
        target = Path(options["out"] or unused(stem, suffix))
        try:
            files = save(target, options["overwrite"])
        except storage.NameTakenError:
            # Another job took the name during this run. Both results are worth keeping.
            ending = target.suffix if suffix else ""
            files = save(unused(str(target).removesuffix(ending), ending), False)
        files += further()
    finally:
        announce(options, summary, text, files)


def announce(options: Options, summary: Mapping[str, object], text: str, files: list[Path]) -> None:
    if options["json"]:
        print(storage.to_json({**summary, "files": list(map(str, files))}))
    else:
        print(text + (f"\n\nSaved {', '.join(map(str, files))}" if files else ""))
