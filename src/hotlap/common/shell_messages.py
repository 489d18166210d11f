"""What passes between a remote shell and its user. Each side numbers what it sends, from 1."""

from msgspec import Struct

HOLD_SECONDS = 10  # The server answers a request for messages after this, even with none.
ABSENCE_SECONDS = 60  # after which either side is taken to have gone


class ShellRequest(Struct, frozen=True):
    run: int
    job: int
    script: str | None
    terminal_type: str
    size: tuple[int, int]  # rows and columns
    idle_seconds: float = 0  # The server says this.

    @property
    def not_kept(self) -> str:
        """The worker learns of it before the server does, so either may be the one to say it."""
        return f"job {self.job} of run {self.run} is not kept"


class ShellMessage(Struct, frozen=True, omit_defaults=True):
    data: bytes = b""
    size: tuple[int, int] | None = None
    notice: str = ""  # from Hotlap, and not from the shell
    status: int | None = None  # It is the last message; from the user, it hangs up.
