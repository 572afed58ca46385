"""The source text of a function or class, and the outside names that it reads."""

import ast
import dis
import inspect
import symtable
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import NamedTuple, TypeVar

_Part = TypeVar("_Part")


class NoSource(Exception):
    """A value cannot be written as Python. The message says why."""


class Definition(NamedTuple):
    text: str
    #: The present value of each global or enclosing variable that the text reads.
    reads: dict[str, object]
    #: The names that follow a dot anywhere in the text.
    attributes: list[str]
    #: For each variable that is only ever read as `name["key"]` or `name.get("key")`, those keys.
    keys: dict[str, list[object]]
    #: For each variable that is only ever read as `name.member`, those members.
    members: dict[str, list[str]]


def of_function(function: FunctionType, decorated: bool = False) -> Definition:
    """A `def`, with its decorators if `decorated`, or a lambda as an expression."""
    source, node = _find(function)
    if isinstance(node, ast.Lambda):
        text = ast.unparse(node)
    else:
        first = _first_line(node) if decorated else node.lineno
        text = _dedented("".join(source[first - 1 : node.end_lineno]))
    # A default was evaluated once, perhaps from a variable that no longer exists.
    written = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    defaults = {
        default.id: value
        for default, value in zip(written, values, strict=True)
        if isinstance(default, ast.Name)
    }
    return _definition(text, function.__globals__ | defaults | _enclosing(function))


def of_class(kind: type) -> Definition:
    members = (inspect.unwrap(getattr(member, "fget", member)) for member in vars(kind).values())
    methods = [
        method
        for method in filter(inspect.isfunction, members)
        if method.__code__.co_qualname.startswith(f"{kind.__qualname__}.")
    ]
    scope = dict(getattr(sys.modules.get(kind.__module__), "__dict__", {}))
    scope |= {base.__name__: base for base in kind.__bases__}
    for method in methods:
        scope |= method.__globals__ | _enclosing(method)
    return _definition(_dedented(_class_source(kind, methods)), scope)


def _class_source(kind: type, methods: list[FunctionType]) -> str:
    if not methods:
        try:
            return inspect.getsource(kind)
        except (OSError, TypeError) as error:
            raise NoSource(f"Python has no source text of the class {kind.__name__}") from error
    # `inspect` cannot find a class of a notebook, but its methods know their cell.
    (source, method), *_ = [_find(each) for each in methods]
    around = [
        node
        for node in ast.walk(ast.parse("".join(source)))
        if isinstance(node, ast.ClassDef) and node.lineno <= method.lineno <= (node.end_lineno or 0)
    ]
    return "".join(source[_first_line(around[-1]) - 1 : around[-1].end_lineno])


def _first_line(node: ast.FunctionDef | ast.ClassDef) -> int:
    return (node.decorator_list[0] if node.decorator_list else node).lineno


def has_decorators(function: FunctionType) -> bool:
    return bool(getattr(_find(function)[1], "decorator_list", None))


def _find(function: FunctionType) -> tuple[list[str], ast.FunctionDef | ast.Lambda]:
    """The lines of a function's file, and the function in their syntax tree."""
    code = function.__code__
    name = function.__name__
    try:
        source, _ = inspect.findsource(code)
        tree = ast.parse("".join(source))
        compiled = compile(tree, code.co_filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except (OSError, SyntaxError) as error:
        raise NoSource(f"Python has kept no source text of the function {name}") from error
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda) and _is_source_of(node, code)
    ]
    if not found or _operands(code) not in map(_operands, _functions_in(compiled)):
        raise NoSource(f"the file of the function {name} has changed since it was loaded")
    # The walk goes from the outside in, and a lambda may hold another.
    return source, found[-1]


def _is_source_of(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        return (node.name, _first_line(node)) == (code.co_name, code.co_firstlineno)
    if ("<lambda>", node.lineno) != (code.co_name, code.co_firstlineno):
        return False
    # Several lambdas may share a line, so go by where the instructions come from.
    start = (node.body.lineno, node.body.col_offset)
    end = (node.body.end_lineno, node.body.end_col_offset)
    return all(
        start <= (line, column) <= end
        for line, _, column, end_column in code.co_positions()
        if end_column
    )


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _functions_in(constant)


def _operands(code: CodeType) -> list[object]:
    """Its names, constants and operators. The rest of the bytecode varies with how it was run."""
    steps = (step for part in (code, *_functions_in(code)) for step in dis.get_instructions(part))
    return [
        step.argval
        for step in steps
        if step.opname.startswith(("LOAD", "BINARY", "COMPARE"))
        and not isinstance(step.argval, CodeType)
    ]


def _dedented(source: str) -> str:
    text = textwrap.dedent(source).rstrip()
    if not text[0].isspace():
        return text
    # A comment or a string at the margin kept the block indented.
    block = ast.parse(f"if True:\n{source}").body[0]
    assert isinstance(block, ast.If)
    return ast.unparse(block.body[0])


def _enclosing(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # A variable that has not been assigned yet has an empty cell.
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _definition(text: str, scope: dict[str, object]) -> Definition:
    try:
        names = _global_names(symtable.symtable(text, "<definition>", "exec"))
    except SyntaxError as error:
        raise NoSource(f"a function cannot stand on its own ({error.msg})") from error
    reads = {name: scope[name] for name in names if name in scope and name[:2] != "__"}
    nodes = list(ast.walk(ast.parse(text)))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    keys = _read_in_parts(nodes, _key_read)
    members = _read_in_parts(nodes, _member_read)
    return Definition(text, reads, sorted(attributes), keys, members)


def _read_in_parts(
    nodes: list[ast.AST], part_read: Callable[[ast.AST], tuple[str, _Part] | None]
) -> dict[str, list[_Part]]:
    """The parts that are read of each variable whose every use reads a part."""
    parts = defaultdict(list)
    for name, part in filter(None, map(part_read, nodes)):
        parts[name].append(part)
    uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    return {name: read for name, read in parts.items() if len(read) == uses[name]}


def _key_read(node: ast.AST) -> tuple[str, object] | None:
    match node:
        case ast.Subscript(ast.Name(name), ast.Constant(key)):
            return name, key
        case ast.Call(ast.Attribute(ast.Name(name), "get"), [ast.Constant(key), *_]):
            return name, key
    return None


def _member_read(node: ast.AST) -> tuple[str, str] | None:
    match node:
        case ast.Attribute(ast.Name(name), member):
            return name, member
    return None


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for inner in table.get_children():
        yield from _global_names(inner)
