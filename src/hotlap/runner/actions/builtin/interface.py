"""The inputs of a built-in action."""

import math
import re
from collections.abc import Mapping

from hotlap.common.errors import HotlapError
from hotlap.expressions import parse_number
from hotlap.runner.actions.manifests import passed_inputs
from hotlap.runner.steps.running_step import RunningStep
from hotlap.workflow.model import Use


class Inputs:
    def __init__(
        self, step: RunningStep, known: str, unsupported: Mapping[str, str] | None = None
    ) -> None:
        """`known` lists the inputs that are honoured; `unsupported` says why the others are not."""
        assert isinstance(step.step.work, Use)
        self._step = step
        self._action = step.step.work.action
        self._given = {name: value.strip() for name, value in passed_inputs(step).items()}
        reasons = unsupported or {}
        for name, value in self._given.items():
            if "\0" in value:
                raise HotlapError(f'the input "{name}" holds a NUL character; remove it')
            if name in reasons and value.lower() not in ("", "false"):
                self.cannot_honour(name, reasons[name])
            elif name not in reasons and name not in known.lower().split():
                self.cannot_honour(name, "the built-in action has no such input")

    @property
    def major_version(self) -> float:
        """A branch or a pinned commit counts as the newest."""
        match = re.fullmatch(r"v?(\d{1,3})(\.\d+)*(-[\w.]+)?", self._action.ref)
        return int(match[1]) if match else math.inf

    def cannot_honour(self, name: str, reason: str) -> None:
        self._step.note(f'{self._action.name} did not honour "{name}": {reason}')

    def text(self, name: str, default: str = "") -> str:
        return self._given.get(name.lower()) or default

    def required(self, name: str) -> str:
        if not self.text(name):
            raise HotlapError(f"Input required and not supplied: {name}")
        return self.text(name)

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.text(name).split("\n") if line.strip()]

    def flag(self, name: str, default: bool = False) -> bool:
        return self.choice(name, *(("true", "false") if default else ("false", "true"))) == "true"

    def is_true(self, name: str, default: bool = False) -> bool:
        """For actions that take anything but "true" as false."""
        return self.text(name, str(default)).lower() == "true"

    def choice(self, name: str, *options: str) -> str:
        """The first option is the default."""
        value = self.text(name, options[0]).lower()
        if value not in options:
            raise HotlapError(
                f'the input "{name}" cannot be "{self.text(name)}"; use {" or ".join(options)}'
            )
        return value

    def number(self, name: str, default: float = 0) -> float:
        value = parse_number(self.text(name, str(default)))
        if not abs(value) < 2**53:
            raise HotlapError(f'the input "{name}" cannot be "{self.text(name)}"; give a number')
        return value
