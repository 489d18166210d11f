"""Gives a plain user what containers wrote in a job's folder, so that Hotlap can change it."""

import asyncio
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from hotlap.common.files import link_status
from hotlap.sandbox.docker.leftovers import read_record
from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.inside.paths import is_within


async def reclaim_tree(folder: JobFolder, top: Path, *, only_roots: bool = False) -> None:
    """Not for a tree that steps on the host will meet: on GitHub, root's files stop those."""
    if os.geteuid() and not folder.is_stacked:
        await asyncio.to_thread(_reclaim, folder, top, only_roots)


def _reclaim(folder: JobFolder, top: Path, only_roots: bool) -> None:
    from hotlap.sandbox.inside.docker.root_files import chown_as_root, with_locked_parents

    docker, slot = read_record(folder.docker_record), os.path.realpath(folder.slot)
    tree = with_locked_parents(os.path.realpath(top), slot)
    if docker is None or not is_within(tree, slot):
        return
    owners = _owners(tree)
    is_needed = 0 in owners if only_roots else any(one != os.geteuid() for one in owners)
    if is_needed and docker[0].answers():
        chown_as_root(docker[0].ask, folder.id, slot, [tree], *["--from=0"] * only_roots)


def _owners(top: str) -> Iterator[int]:
    paths = (f"{at}/{name}" for at, folders, files in os.walk(top) for name in (*folders, *files))
    return (one.st_uid for one in map(link_status, itertools.chain([top], paths)) if one)
