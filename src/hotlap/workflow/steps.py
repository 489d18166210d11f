"""Builds the steps of a job or composite action, and reads `id` and `uses`, which jobs share."""

import re
from collections import Counter
from collections.abc import Iterator

from hotlap.common.errors import Problems, invalid, suggest
from hotlap.workflow.model import Cancel, Reference, Script, Step, Use, Wait
from hotlap.workflow.nodes import (
    Expression,
    Mapping,
    Node,
    Scalar,
    Sequence,
    field,
    is_true,
    scalars,
)

_VALID = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,98}")
_REMOTE = re.compile(r"([^/@]+/[^/@]+)((?:/[^@]*)?)@([^@]+)")


def build_steps(node: Node | None, problems: Problems) -> tuple[Step, ...]:
    return tuple(_StepBuilder(problems).steps(node))


def condition_of(node: Node, default: str = "success()") -> Expression:
    written = field(node, "if")
    return written if isinstance(written, Expression) else Expression(node.at, default, default)


class _StepBuilder:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._ids = Identifiers(problems)

    def steps(self, node: Node | None, *, background: bool = False) -> Iterator[Step]:
        for item in node.items if isinstance(node, Sequence) else ():
            if not isinstance(item, Mapping):
                continue
            if block := item.get("parallel"):
                members = list(self.steps(block, background=True))
                yield from members
                yield self._step(item, Wait(tuple(member.id for member in members)), False)
                continue
            with self._problems:
                if work := self._work(item):
                    yield self._step(item, work, background or is_true(item.get("background")))

    def _step(self, node: Mapping, work: Script | Use | Wait | Cancel, background: bool) -> Step:
        written = node.get("id")
        named = isinstance(written, Scalar) and written.text and self._ids.claim(written)
        # Background steps are waited for and cancelled whatever the job's status.
        default = "always()" if isinstance(work, Wait | Cancel) else "success()"
        return Step(
            at=node.at,
            id=named or self._ids.make_up(_stem(work)),
            work=work,
            condition=condition_of(node, default),
            name=node.get("name"),
            env=node.get("env"),
            continue_on_error=node.get("continue-on-error"),
            timeout_minutes=node.get("timeout-minutes"),
            background=background,
        )

    def _work(self, node: Mapping) -> Script | Use | Wait | Cancel | None:
        if script := node.get("run"):
            return Script(script, node.get("shell"), node.get("working-directory"))
        if isinstance(uses := node.get("uses"), Scalar) and uses.text:
            return Use(read_reference(uses), node.get("with"))
        if targets := node.get("wait"):
            return Wait(tuple(map(self._earlier_step, scalars(targets))))
        if isinstance(wait_all := node.get("wait-all"), Scalar):
            if wait_all.value is False:
                raise invalid(wait_all.at, '"wait-all" cannot be false; remove the step instead')
            return Wait(None)
        if isinstance(target := node.get("cancel"), Scalar):
            return Cancel(self._earlier_step(target))
        return None

    def _earlier_step(self, node: Scalar) -> str:
        known = self._ids.written
        if node.text.lower() not in known:
            hint = suggest(node.text, known.values()) or "; give the background step that id"
            raise invalid(node.at, f'no earlier step has the id "{node.text}"{hint}')
        return known[node.text.lower()]


def _stem(work: Script | Use | Wait | Cancel) -> str:
    if not isinstance(work, Use):
        return "run" if isinstance(work, Script) else type(work).__name__.lower()
    action = work.action
    return action.path if action.kind == "docker" else action.repository or "self"


def read_reference(node: Scalar) -> Reference:
    text = node.text
    slashed = text.replace("\\", "/")
    if text.startswith("docker://"):
        return Reference(node.at, text, "docker", text.removeprefix("docker://"))
    if slashed.startswith("./"):
        return Reference(node.at, text, "local", slashed[2:].strip("/"))
    if slashed.startswith("$/") and "@" not in text:
        return Reference(node.at, text, "self", slashed[2:].strip("/"))
    if not slashed.startswith("$/") and (match := _REMOTE.fullmatch(slashed)):
        return Reference(node.at, text, "remote", match[2].strip("/"), match[1], match[3])
    forms = "owner/repo[/path]@ref, ./path, $/path or docker://image"
    raise invalid(node.at, f'cannot use "{text}"; write {forms}')


class Identifiers:
    """The ids of one scope. Missing ones are made up as GitHub does."""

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
