"""Describes what a YAML node may be, and checks nodes against that."""

from __future__ import annotations

from msgspec import Struct, structs

from hotlap.common.errors import Position, Problems, suggest
from hotlap.expressions import ExpressionError, Vocabulary
from hotlap.workflow.interpolation import INSERT, as_condition, interpolate
from hotlap.workflow.nodes import Expression, Mapping, Node, Scalar, Sequence


class Form(Struct, frozen=True):
    """One set of keys that a mapping may have."""

    keys: dict[str, Shape] = {}
    required: tuple[str, ...] = ()
    others: Shape | None = None  # the shape of values under any other key
    ignores_others: bool = False  # other keys draw only a warning


class Shape(Struct, frozen=True):
    """The kinds of node that are allowed in one place. `a | b` allows the kinds of both."""

    kinds: frozenset[str] = frozenset()
    words: tuple[str, ...] = ()
    items: Shape | None = None
    forms: tuple[Form, ...] = ()
    vocabulary: Vocabulary | None = None  # adds to that of the nodes above
    is_condition: bool = False

    def __or__(self, other: Shape) -> Shape:
        items = self.items or other.items
        return Shape(
            self.kinds | other.kinds, self.words + other.words, items, self.forms + other.forms
        )

    def using(self, vocabulary: Vocabulary) -> Shape:
        return structs.replace(self, vocabulary=vocabulary)

    def describe(self) -> str:
        names = [*sorted(self.kinds), *(f'"{word}"' for word in self.words[:12])]
        names += ["a list"] if self.items else []
        names += ["a mapping"] if self.forms else []
        return " or ".join(names)


ANY = Shape(frozenset({"anything"}))
NULL = Shape(frozenset({"nothing"}))
FLAG = Shape(frozenset({"true or false"}))
NUMBER = Shape(frozenset({"a number"}))
TEXT = Shape(frozenset({"text"}))
NAME = Shape(frozenset({"non-empty text"}))

_KINDS = {type(None): NULL, bool: FLAG, int: NUMBER, float: NUMBER, str: TEXT}
_ANY_FORM = Form(others=ANY)
_MAX_PROBLEMS = 200


def one_of(words: str) -> Shape:
    return Shape(words=tuple(words.split()))


def list_of(items: Shape) -> Shape:
    return Shape(items=items)


def one_or_more(item: Shape) -> Shape:
    return item | list_of(item)


def mapping(keys: dict[str, Shape], *required: str, others: Shape | None = None) -> Shape:
    return Shape(forms=(Form(keys, required, others),))


def mapping_of(values: Shape) -> Shape:
    return mapping({}, others=values)


def condition(vocabulary: Vocabulary) -> Shape:
    return Shape(TEXT.kinds, vocabulary=vocabulary, is_condition=True)


def _is_plain(node: Node) -> bool:
    """Text with no expression in it, as nearly every key and most values are."""
    return isinstance(node, Scalar) and isinstance(node.value, str) and "${{" not in node.value


class Checker:
    """Gives back each node with its expressions parsed, its text coerced and bad keys dropped."""

    def __init__(self, problems: Problems, *, evaluated: bool = False) -> None:
        self._problems = problems
        # What an expression gave is data, and is never searched for expressions again.
        self._evaluated = evaluated

    def check(self, node: Node, shape: Shape, vocabulary: Vocabulary | None = None) -> Node:
        if _is_plain(node) and TEXT.kinds <= shape.kinds and not shape.is_condition:
            return node
        if len(self._problems.found) > _MAX_PROBLEMS:
            self._problems.raise_errors()
        if shape.vocabulary:
            vocabulary = shape.vocabulary | vocabulary if vocabulary else shape.vocabulary
        if isinstance(node, (Scalar, Expression)):
            return self._scalar(node, shape, vocabulary)
        anything = shape.kinds == ANY.kinds
        if isinstance(node, Sequence) and (items := ANY if anything else shape.items):
            return Sequence(node.at, tuple(self.check(i, items, vocabulary) for i in node.items))
        if isinstance(node, Mapping) and (anything or shape.forms):
            return self._mapping(node, list(shape.forms or [_ANY_FORM]), vocabulary)
        found = "a list" if isinstance(node, Sequence) else "a mapping"
        self._problems.error(node.at, f"expected {shape.describe()}, not {found}")
        return Scalar(node.at, None)

    def _scalar(
        self, node: Scalar | Expression, shape: Shape, vocabulary: Vocabulary | None
    ) -> Scalar | Expression:
        try:
            if isinstance(node, Scalar) and not self._evaluated:
                node = interpolate(node, vocabulary)
            if shape.is_condition and vocabulary:
                return as_condition(node, vocabulary)
        except ExpressionError as error:
            self._problems.error(node.at, " ".join(str(error).split()))
            return Expression(node.at, "null", node.text)
        return self._literal(node, shape) if isinstance(node, Scalar) else node

    def _literal(self, node: Scalar, shape: Shape) -> Scalar:
        if shape.kinds == ANY.kinds or _KINDS[type(node.value)].kinds <= shape.kinds:
            return node
        text = node.text
        if TEXT.kinds <= shape.kinds or (text and NAME.kinds <= shape.kinds) or text in shape.words:
            return Scalar(node.at, text)
        if text and shape.words:
            self._problems.error(node.at, f'unexpected value "{text}"{suggest(text, shape.words)}')
        else:
            kind = "the text " if isinstance(node.value, str) else ""
            found = f'{kind}"{text}"' if text else "an empty value"
            self._problems.error(node.at, f"expected {shape.describe()}, not {found}")
        return Scalar(node.at, None)

    def _mapping(self, node: Mapping, forms: list[Form], vocabulary: Vocabulary | None) -> Mapping:
        """Each key narrows the forms, until one is left."""
        pairs: list[tuple[Scalar | Expression, Node]] = []
        seen: set[str] = set()
        complete = True
        for written, value in node.pairs:
            key = written if _is_plain(written) else self._scalar(written, TEXT, vocabulary)
            if isinstance(key, Expression):
                shape = None if key.source == INSERT or forms[0].keys else forms[0].others
                pairs.append((key, self.check(value, shape or ANY, vocabulary)))
                complete = False
            elif (name := key.text).lower() in seen:
                self._problems.error(key.at, f'"{name}" is already defined; remove one')
            elif fitting := [f for f in forms if name in f.keys or (f.others and name)]:
                seen.add(name.lower())
                forms = fitting
                shape = forms[0].keys.get(name) or forms[0].others or ANY
                pairs.append((key, self.check(value, shape, vocabulary)))
            else:
                self._unknown_key(key, forms)
                complete = False
        if complete:
            self._check_required(node.at, forms, seen)
        return Mapping(node.at, tuple(pairs))

    def _unknown_key(self, key: Scalar, forms: list[Form]) -> None:
        hint = suggest(key.text, {name: None for form in forms for name in form.keys})
        if key.text == "<<":
            self._problems.error(key.at, 'GitHub refuses merge keys ("<<"); alias whole values')
        elif forms[0].ignores_others:
            self._problems.warn(key.at, f'the key "{key.text}" is ignored{hint}')
        else:
            self._problems.error(key.at, f'unexpected key "{key.text}"{hint or "; name it"}')

    def _check_required(self, at: Position, forms: list[Form], seen: set[str]) -> None:
        missing = [[name for name in form.required if name not in seen] for form in forms]
        if all(missing):
            choices = " or ".join(" and ".join(f'"{name}"' for name in names) for names in missing)
            self._problems.error(at, f"a required key is missing; add {choices}")
