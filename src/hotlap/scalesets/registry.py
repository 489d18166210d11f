"""Removes from GitHub what this machine has made there, and remembers what is left."""

from hotlap.common.tasks import in_daemon_thread
from hotlap.github.rest import GitHubError
from hotlap.github.scale_sets.client import ScaleSetClient
from hotlap.store.registrations import Registration, Registrations


class Registry:
    def __init__(self, client: ScaleSetClient, made: Registrations) -> None:
        self.client = client
        self.made = made

    async def remove(self, one: Registration) -> None:
        match one.kind:
            case "runner":
                await in_daemon_thread(self.client.remove_runner, one.name)
            case "session":
                await in_daemon_thread(self.client.delete_session, one.scale_set, one.name)
            case "scale set":
                await in_daemon_thread(self.client.delete_scale_set, one.scale_set)
        self.made.forget(one)

    async def remove_all(self, *, keeping: frozenset[int] = frozenset()) -> list[GitHubError]:
        """Gives why some are left. A scale set goes last, and only once it is empty."""
        refusals: dict[int, GitHubError] = {}
        for one in sorted(self.made.all(), key=lambda one: one.kind == "scale set"):
            if one.scale_set in keeping or (one.kind == "scale set" and one.scale_set in refusals):
                continue
            try:
                await self.remove(one)
            except GitHubError as error:
                refusals[one.scale_set] = error
        return list(refusals.values())
