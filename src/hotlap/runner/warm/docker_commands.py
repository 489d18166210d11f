"""Finds Docker commands in a job's scripts. One that is missed is noticed when it runs."""

import re
from collections.abc import Iterable

from hotlap.workflow.model import Script, Step
from hotlap.workflow.nodes import text_of

_COMMENT = re.compile(r"(?m)^\s*#.*")
# The word alone is also a package, a pytest marker and the name of a folder.
_COMMAND = re.compile(
    r"""(?<![\w./-])docker(-compose\b|[ \t]+(
        build|buildx|commit|compose|container|cp|create|exec|images?|info|inspect|kill|load|login
        |logs|network|ps|pull|push|rmi?|run|save|start|stop|system|tag|version|volume)\b)""",
    re.VERBOSE,
)


def docker_command(steps: Iterable[Step]) -> str:
    """The first, such as `docker run`, if there is any."""
    scripts = (text_of(step.work.text) for step in steps if isinstance(step.work, Script))
    found = _COMMAND.search(_COMMENT.sub("", "\n".join(scripts)))
    return found[0] if found else ""
