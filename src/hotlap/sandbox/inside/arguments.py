"""Splits a command line into options and operands, so that a wrapper can change some of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Optional

Option = tuple[str, Optional[str]]  # its name and value


class Arguments:
    def __init__(
        self, words: list[str], *, valued: str = "", plain: str = "", interspersed: bool = True
    ) -> None:
        """Name either the options that take a value, or the `plain` ones that take none."""
        self.options: list[Option] = []
        self.operands: list[str] = []
        self._named = set((plain or valued).split())
        self._named_are_valued = not plain
        rest = list(words)
        while rest:
            word = rest.pop(0)
            if word == "--":
                break
            if word.startswith("-") and word != "-":
                self._read_option(word, rest)
            else:
                self.operands.append(word)
                if not interspersed:
                    break
        self.operands += rest

    def values(self, *names: str) -> list[str]:
        return ["" if value is None else value for name, value in self.options if name in names]

    def change(self, names: str, change: Callable[[str], str]) -> None:
        self.options = [
            (name, change(value) if value is not None and name in names.split() else value)
            for name, value in self.options
        ]

    def option_words(self) -> list[str]:
        words = []
        for name, value in self.options:
            if value is None:
                words.append(name)
            else:
                words += [name, value] if self._takes_value(name) else [f"{name}={value}"]
        return words

    def words(self) -> list[str]:
        return self.option_words() + self.operands

    def _takes_value(self, name: str) -> bool:
        return (name in self._named) == self._named_are_valued

    def _read_option(self, word: str, rest: list[str]) -> None:
        if word.startswith("--"):
            name, sign, attached = word.partition("=")
        else:
            name, attached = word[:2], word[2:]
            if attached and attached[0] != "=" and not self._takes_value(name):  # as in -it
                self.options.append((name, None))
                self._read_option(f"-{attached}", rest)
                return
            sign, attached = attached[:1], attached.removeprefix("=")
        if sign:
            self.options.append((name, attached))
        else:
            self.options.append((name, rest.pop(0) if rest and self._takes_value(name) else None))
