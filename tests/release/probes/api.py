"""Prints the installed Hotlap's Python API: its names, and every class that they can return."""

import inspect
import json
import typing
from functools import cached_property

import hotlap


def signature(function):
    """A parameter's position counts only if it can be given by position."""
    return {
        one.name: {
            "place": place if one.kind <= one.VAR_POSITIONAL else "keyword",
            "default": "required" if one.default is one.empty else repr(one.default),
        }
        for place, one in enumerate(inspect.signature(function).parameters.values())
        if one.kind != one.VAR_KEYWORD
    }


def own_classes(hint):
    if isinstance(hint, type) and hint.__module__.startswith("hotlap."):
        yield hint
    for part in typing.get_args(hint):
        yield from own_classes(part)


def attributes(kind):
    """The type of each. A method has none."""
    members = dict.fromkeys(dir(kind)) | typing.get_type_hints(kind)
    for name in members:
        member = inspect.getattr_static(kind, name, None)
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            members[name] = typing.get_type_hints(getter)["return"]
    return {name: hint for name, hint in members.items() if not name.startswith("_")}


def reach(hint, found, seen):
    """The names of the classes in a type. Each is described in `found`."""
    for kind in own_classes(hint):
        if kind not in seen:
            seen.add(kind)
            for name, inner in attributes(kind).items():
                found.setdefault(f"{kind.__name__}.{name}", []).extend(reach(inner, found, seen))
    return [kind.__name__ for kind in own_classes(hint)]


def described(public):
    if isinstance(public, type):
        return {"bases": [base.__name__ for base in public.__mro__]}
    classes = {}
    returns = reach(typing.get_type_hints(public)["return"], classes, set())
    return {"parameters": signature(public), "returns": returns, "attributes": classes}


print(json.dumps({name: described(getattr(hotlap, name)) for name in hotlap.__all__}))
