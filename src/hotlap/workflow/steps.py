"""Builds the steps of a job or of a composite action from checked nodes."""

from collections.abc import Iterator

from hotlap.common.errors import Problems, invalid, suggest
from hotlap.workflow.identifiers import Identifiers
from hotlap.workflow.model import Cancel, Script, Step, Use, Wait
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
from hotlap.workflow.references import read_reference


def build_steps(node: Node | None, problems: Problems) -> tuple[Step, ...]:
    return tuple(_StepBuilder(problems).steps(node))


def condition_of(node: Node, default: str = "success()", key: str = "if") -> Expression:
    written = field(node, key)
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
