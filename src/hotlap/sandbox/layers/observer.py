"""The client of `inside/observer`, which tells what a job's steps see of their source."""

import asyncio
import socket
import subprocess
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.sandbox.inside.supervisor import messages
from hotlap.sandbox.target import inside_arguments, own_python


class SourceObserver:
    def __init__(self, folder: Path, supervisor: int) -> None:
        """The supervisor gets `channel` too, and sends on it each mount that is to be served."""
        self.channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [own_python(), *inside_arguments("observer.server"), folder, str(supervisor)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                start_new_session=True,
            )

    async def accesses(self) -> dict[bytes, int]:
        """Since the last call, by their paths in the folder. Raises HotlapError if it has died."""
        try:
            messages.send(self.channel, ("accesses",))
        except OSError:
            answer = None
        else:
            answer = (await asyncio.to_thread(messages.receive, self.channel))[0]
        if not answer:
            raise HotlapError("the process that served the job's source was killed; run again")
        return dict(answer[0])

    def close(self) -> None:
        self.channel.close()
        self._process.wait()
