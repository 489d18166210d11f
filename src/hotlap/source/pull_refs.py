"""The pull requests whose refs a mirror keeps, and those that a job can fetch."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

OWN_MERGES = "refs/merges"  # Gitea makes no merge commits, and GitHub makes them late.

_PULL_REF = re.compile(r"refs/pull/(\d{1,9})/(?:head|merge)")
_NEWEST = 500  # A large project has 100,000, which every job would pay for.


class RefTip(NamedTuple):
    sha: str
    last_parent: str


class PullRefs:
    def __init__(self, tips: Mapping[str, RefTip]) -> None:
        """`tips` are the mirror's refs."""
        self._tips = tips
        self._newest = _newest(tips)

    def outdated(self, remote: Mapping[str, str]) -> set[int]:
        """Those of the remote's newest that differ here."""
        return {
            number
            for number in _newest(remote)
            for ref in _refs_of(number)
            if remote.get(ref, "") != self._sha(ref)
        }

    def for_job(self, named: Collection[int]) -> dict[str, str]:
        """A merge of an earlier head is left out, since the job would test the wrong code."""
        refs = {}
        for number in {*self._newest, *named}:
            head, merge = _refs_of(number)
            refs[head] = self._sha(head)
            merges = filter(None, map(self._tips.get, (merge, f"{OWN_MERGES}/{number}")))
            refs[merge] = next((one.sha for one in merges if one.last_parent == refs[head]), "")
        return {ref: sha for ref, sha in refs.items() if sha}

    def _sha(self, ref: str) -> str:
        return self._tips[ref].sha if ref in self._tips else ""


def is_pull_ref(ref: str) -> bool:
    return bool(_PULL_REF.fullmatch(ref))


def _refs_of(number: int) -> tuple[str, str]:
    return f"refs/pull/{number}/head", f"refs/pull/{number}/merge"


def _newest(refs: Iterable[str]) -> list[int]:
    numbers = {int(match[1]) for match in map(_PULL_REF.fullmatch, refs) if match}
    return sorted(numbers)[-_NEWEST:]
