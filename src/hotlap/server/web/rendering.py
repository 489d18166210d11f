"""Fills the templates. Jinja escapes every value that is not Markup."""

import hashlib
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from hotlap.common.formatting import size
from hotlap.server.web import wording
from hotlap.server.web.access import caller_of
from hotlap.server.web.logs.ansi import coloured
from hotlap.server.web.markdown import render_summary
from hotlap.testing.wording import describe_marks

STATIC = {file.name: file for file in Path(__file__).with_name("static").iterdir()}


def page(
    request: Request, template: str, /, *, status: int = 200, **values: object
) -> HTMLResponse:
    caller = caller_of(request)
    html = _templates.get_template(f"{template}.html").render(
        values,
        request=request,
        visitor=caller,  # "caller" is taken in Jinja.
        is_admin=bool(caller and caller.token.role == "admin"),
    )
    return HTMLResponse(html.encode(errors="replace"), status)


def go_to(path: str, **query: object) -> RedirectResponse:
    return RedirectResponse(address(path, **query), 303)


def address(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


@cache
def _static(name: str) -> str:
    """The address changes with the file, so browsers may keep it for ever."""
    return f"/static/{name}?v={hashlib.sha256(STATIC[name].read_bytes()).hexdigest()[:8]}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"address": address, "static": _static, "state_of": wording.state_of}
_templates.globals |= {"test_standing": describe_marks}
_templates.filters |= {
    "ago": wording.ago,
    "branch": wording.branch,
    "coloured": coloured,
    "counted": wording.counted,
    "duration": wording.duration,
    "elapsed": wording.elapsed,
    "figure": wording.figure,
    "markdown": render_summary,
    "size": size,
    "timestamp": wording.timestamp,
}
