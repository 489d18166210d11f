"""Divides a Python file into its functions and the code that runs on import, each with a digest."""

import ast
import hashlib
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

# How a function may keep a result, so that a later test uses it without running what made it:
# where any code can find it, or where only another call of this function does.
Keeping = Literal["", "for all", "for its callers"]

_Definition = ast.FunctionDef | ast.AsyncFunctionDef
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_CACHING = re.compile("cache|memo|lazy|once|singleton", re.IGNORECASE)
_FILLING = frozenset(("setdefault", "append", "extend", "insert", "add", "update"))
_TEST_FILE = re.compile(r"(test_.*|.*_test)\.py")


class Function(Struct, frozen=True, array_like=True):
    """A function or method, with those within it. Several of one name, as a property's, are one."""

    lines: list[tuple[int, int]]
    digest: str
    keeps: Keeping
    mentions: frozenset[str]  # names, if it keeps anything


class Outline(Struct, frozen=True, array_like=True):
    """Of a test file, `on_import` has only what could reach the tests of other files."""

    functions: dict[str, Function]  # by names such as `Model.forward`
    on_import: str
    skeleton: str  # all but the bodies of functions
    imported_tests: frozenset[str]  # the names of the test modules that it imports


def digest(content: str | bytes) -> str:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return hashlib.blake2b(data, digest_size=8).hexdigest()


NOTHING_ON_IMPORT = digest("")


def is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.fullmatch(path.rpartition("/")[2]))


def outline_of(source: bytes, path: str) -> Outline | None:
    """None if Hotlap's Python cannot parse it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
        return _outline(module, source.splitlines(), is_test_file(path))
    except (SyntaxError, ValueError, RecursionError):
        return None


def _outline(module: ast.Module, lines: list[bytes], has_tests: bool) -> Outline:
    imported = frozenset(name for name in _imported(module) if is_test_file(f"{name}.py"))
    variables = _module_variables(module, has_tests)
    functions: dict[str, Function] = {}
    for name, node in _definitions(module, ""):
        first = min(one.lineno for one in (node, *node.decorator_list))
        text = b"\n".join(lines[first - 1 : node.end_lineno])
        keeps = _keeping(node, variables)
        mentions = re.findall(r"\w+", text.decode(errors="replace")) if keeps else ()
        other = functions.get(name) or Function([], "", "", frozenset())
        functions[name] = Function(
            [*other.lines, (first, node.end_lineno or first)],
            digest(other.digest.encode() + text),
            other.keeps or keeps,
            other.mentions.union(mentions),
        )
        # A docstring is read without a call, as for a command's help.
        node.body = node.body[: ast.get_docstring(node, clean=False) is not None]
    dumps = [(statement, ast.dump(statement)) for statement in module.body]
    reaching = (text for one, text in dumps if not has_tests or _acts_on_others(one))
    skeleton = digest("".join(text for _, text in dumps))
    return Outline(functions, digest("".join(reaching)), skeleton, imported)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Those within it at any depth. It is much quicker than `ast.walk`."""
    for block in _BLOCKS:
        for child in getattr(node, block, ()):
            yield child
            yield from _statements(child)


def _definitions(node: ast.AST, prefix: str) -> Iterator[tuple[str, _Definition]]:
    for child in (one for block in _BLOCKS for one in getattr(node, block, ())):
        if isinstance(child, _Definition):
            yield prefix + child.name, child
        else:
            inner = f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix
            yield from _definitions(child, inner)


def _imported(module: ast.Module) -> Iterator[str]:
    for statement in _statements(module):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            names = (getattr(statement, "module", None), *(one.name for one in statement.names))
            yield from (part for name in names if name for part in name.split("."))


def _acts_on_others(statement: ast.AST) -> bool:
    """Whether a test file's statement does more than define something for that file."""
    match statement:
        case ast.Import() | ast.ImportFrom() | ast.Pass() | ast.Expr(ast.Constant()):
            return False
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            decorators = map(ast.unparse, statement.decorator_list)
            is_test = "test" in statement.name.lower()
            return not is_test and any("fixture" not in one for one in decorators)
        case ast.Assign() | ast.AnnAssign():
            return any(_stored_in(statement))
        case ast.If(ast.Compare(ast.Name("__name__"))):
            return False
        case ast.If() | ast.Try() | ast.ExceptHandler():
            return any(map(_acts_on_others, _statements(statement)))
    return True


def _module_variables(module: ast.Module, has_tests: bool) -> set[str]:
    """What tests do to the objects that they import, they are expected to undo."""
    names = {"cls"}
    for statement in module.body:
        match statement:
            case ast.Assign(targets):
                names.update(one.id for one in targets if isinstance(one, ast.Name))
            case ast.AnnAssign(ast.Name(name)) | ast.ClassDef(name) | ast.FunctionDef(name):
                names.add(name)
            case ast.ImportFrom(_, aliases) if not has_tests:
                names.update(one.asname or one.name for one in aliases)
    return names


def _keeping(function: _Definition, variables: set[str]) -> Keeping:
    decorators = (one.func if isinstance(one, ast.Call) else one for one in function.decorator_list)
    if any(_CACHING.search(ast.unparse(one)) for one in decorators):
        return "for all"
    statements = list(_statements(function))
    stores = {name for one in statements for name in _stored_in(one)}
    if not variables.isdisjoint(stores) or any(isinstance(one, ast.Global) for one in statements):
        return "for all"
    is_lazy = stores and function.name != "__init__" and any(map(_checks_for_a_result, statements))
    return "for its callers" if is_lazy else ""


def _stored_in(statement: ast.AST) -> Iterator[str]:
    """The variables whose attributes or items it sets."""
    places: Iterable[ast.expr] = ()
    match statement:
        case ast.Assign(targets):
            places = targets
        case ast.AnnAssign(target) | ast.AugAssign(target):
            places = [target]
        case ast.Nonlocal(names):
            yield from names
    yield from (_root(one) for one in places if isinstance(one, ast.Attribute | ast.Subscript))
    match getattr(statement, "value", None):
        case ast.Call(ast.Attribute(owner, method)) if method in _FILLING:
            yield _root(owner)
        case ast.Call(ast.Name("setattr"), [owner, *_]):
            yield _root(owner)


def _root(node: ast.expr) -> str:
    match node:
        case ast.Attribute(_, "__class__") | ast.Call(ast.Name("type" | "globals")):
            return "cls"
        case ast.Attribute(value) | ast.Subscript(value):
            return _root(value)
    return node.id if isinstance(node, ast.Name) else "?"


def _checks_for_a_result(statement: ast.AST) -> bool:
    """As `if key not in cache: cache[key] = …` and `if self._it is not None: return` do."""
    match statement:
        case ast.If(ast.Compare(_, [ast.Is() | ast.NotIn()]) | ast.UnaryOp(ast.Not()), body):
            return any(isinstance(one, ast.Assign) and any(_stored_in(one)) for one in body)
        case ast.If(_, [ast.Return(ast.Attribute() | ast.Subscript())]):
            return True
        case ast.If(ast.Compare(_, [ast.IsNot()]), [ast.Return(ast.Name())]):
            return True
        case ast.ExceptHandler(ast.Name("KeyError" | "AttributeError")):
            return True
    return False
