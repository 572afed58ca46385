"""The rule file that a pattern, or its user, names."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from jaxca.errors import InputError, NotSupportedError
from jaxca.io.lines import Lines
from jaxca.io.rule_files import files
from jaxca.rules import RuleTree, notation

Folders = str | PathLike[str] | Sequence[str | PathLike[str]]

#: The path of a rule file, and any bounded grid after it.
RULE_FILE = re.compile(r"(.+\.(?:rule|table|tree))(:[^/\\]*)?", re.IGNORECASE)
_BUILT_IN = ("life", "wireworld")


def checked_folders(given: Folders) -> list[Path]:
    listed = given if isinstance(given, list | tuple) else [given]
    folders = [Path(str(folder)).expanduser() for folder in listed]
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"rule_folder must be a folder, but there is none at {folder}.")
    return folders


def named(text: str, folders: Sequence[Path], appended: Lines | None) -> RuleTree | None:
    """The rule that the text names, or None if it is for `notation` to read.

    `appended` is a rule file at the end of the pattern's own.
    """
    name = text.partition(":")[0].strip()
    if not notation.is_name(name):
        return None
    if appended and appended[0][1].split()[1:2] == [name]:
        return files.rule_in(appended, name)
    if path := files.find(name, folders):
        return files.read_rule(path)
    if name.lower() in _BUILT_IN or notation.is_notation(name):
        return None
    raise NotSupportedError(
        f"The rule {name[:80]} is not built in, and there is no {name[:80]}.rule in "
        f"{' or '.join(str(folder.resolve()) for folder in folders)}. Put that file beside the "
        "pattern, or give its folder as rule_folder (on the command line, --set rule_folder=PATH)."
    )


def chosen(
    text: str, folders: Sequence[Path] = (), appended: Lines | None = None
) -> tuple[str, RuleTree | None]:
    """The text and the rule that the user asks for, who may also give the path of a file."""
    if match := RULE_FILE.fullmatch(text):
        return Path(match[1]).stem + (match[2] or ""), files.read_rule(match[1])
    return text, named(text, folders, appended)
