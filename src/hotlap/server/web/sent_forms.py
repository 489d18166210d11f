"""Makes every form safe to send twice: the second time gets the answer of the first."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from fastapi import Request, Response

from hotlap.server.web.access import caller_of

_REMEMBERED_SECONDS = 600


class SentForms:
    def __init__(self) -> None:
        self._answers: dict[bytes, asyncio.Task[Response]] = {}

    async def once(
        self,
        request: Request,
        fields: Mapping[str, str],
        act: Callable[[], Coroutine[Any, Any, Response]],
    ) -> Response:
        """Each showing of a form has its own `once` field. One that failed can be tried again."""
        if "once" not in fields:
            return await act()
        caller = caller_of(request)
        sent = (caller and caller.token.name, request.url.path, sorted(fields.items()))
        key = hashlib.sha256(ascii(sent).encode()).digest()
        if key not in self._answers:
            self._answers[key] = asyncio.create_task(self._answer(key, act))
        return await asyncio.shield(self._answers[key])

    async def _answer(
        self, key: bytes, act: Callable[[], Coroutine[Any, Any, Response]]
    ) -> Response:
        seconds = 0
        try:
            response = await act()
            seconds = _REMEMBERED_SECONDS if response.status_code < 400 else 0
            return response
        finally:
            asyncio.get_running_loop().call_later(seconds, self._answers.pop, key)
