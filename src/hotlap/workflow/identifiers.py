"""Checks the ids of jobs and steps, and makes up the missing ones as GitHub does."""

import re
from collections import Counter

from hotlap.common.errors import Problems
from hotlap.workflow.nodes import Scalar

_VALID = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,98}")


class Identifiers:
    """The ids of one scope."""

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self.written: dict[str, str] = {}  # by their lower-case form
        self._made_up: Counter[str] = Counter()

    def claim(self, node: Scalar) -> str:
        name = node.text
        if not _VALID.fullmatch(name):
            rule = 'start with a letter or "_", and use fewer than 100 letters, digits, "_" and "-"'
            self._problems.error(node.at, f'the id "{name}" is invalid; {rule}')
        elif name.startswith("__"):
            self._problems.error(node.at, f'the id "{name}" is reserved; drop the leading "__"')
        elif name.lower() in self.written:
            self._problems.error(node.at, f'the id "{name}" is used twice; rename one')
        self.written[name.lower()] = name
        return name

    def make_up(self, stem: str) -> str:
        name = "__" + re.sub(r"[^A-Za-z0-9_-]", "_", stem)[:94]
        self._made_up[name.lower()] += 1
        count = self._made_up[name.lower()]
        return name if count == 1 else f"{name}_{count}"
