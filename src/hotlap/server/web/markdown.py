"""A step's summary as HTML. Only inert tags pass; any other is shown as the text that it is."""

import re
from functools import lru_cache
from html import escape
from html.parser import HTMLParser

from markupsafe import Markup

# @actions/core writes summaries as HTML, so Markdown alone would not do.
_TAGS = re.compile(
    "a|b|blockquote|code|d[dlt]|del|details|em|h[1-6]|i|ins|kbd|li|[ou]l|p|pre|s|strong|su[bp]"
    "|summary|table|tbody|t[dhr]|tfoot|thead|[bh]r"
)
_EMPTY_TAGS = ("br", "hr")


@lru_cache(maxsize=32)
def render_summary(markdown: str) -> Markup:
    from markdown_it import MarkdownIt

    cleaner = _Cleaner()
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    cleaner.feed(html.replace("<![", "&lt;!["))  # HTMLParser raises on an unknown <![section.
    return cleaner.finish()


class _Cleaner(HTMLParser):
    """Writes the page afresh from what was parsed, so that no markup is ever copied through."""

    CDATA_CONTENT_ELEMENTS = ()  # type: ignore[misc]

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[str] = []
        self._open: list[str] = []

    def finish(self) -> Markup:
        self.close()
        return Markup("".join([*self._parts, *(f"</{tag}>" for tag in reversed(self._open))]))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "img":  # A picture would tell its host who reads the page.
            label = escape(given.get("alt") or "image")
            self._parts.append(f"<a{_link(given.get('src', ''))}>{label}</a>")
        elif _TAGS.fullmatch(tag) and len(self._open) < 100:
            self._parts.append(f"<{tag}{_attributes(tag, given)}>")
            if tag not in _EMPTY_TAGS:
                self._open.append(tag)
        else:
            self.handle_data(self.get_starttag_text() or "")

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_starttag(tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        if tag not in self._open:
            self.handle_data("" if _TAGS.fullmatch(tag) else f"</{tag}>")
            return
        while (innermost := self._open.pop()) != tag:
            self._parts.append(f"</{innermost}>")
        self._parts.append(f"</{tag}>")

    def handle_data(self, data: str) -> None:
        self._parts.append(escape(data))


def _attributes(tag: str, given: dict[str, str]) -> str:
    if tag == "a":
        return _link(given.get("href", ""))
    if tag == "details":
        return " open" if "open" in given else ""
    numbers = [name for name in ("colspan", "rowspan", "start") if given.get(name, "").isdecimal()]
    side = re.search("right|center", given.get("style", "") + given.get("align", ""))
    kept = "".join(f' {name}="{given[name]}"' for name in numbers)
    return kept + (f' class="{side[0]}"' if side else "")


def _link(address: str) -> str:
    is_web = re.match("https?://", address, re.IGNORECASE)
    return f' href="{escape(address)}" rel="noreferrer nofollow"' if is_web else ""
