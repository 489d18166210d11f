"""The pytest plugin that makes a process one rank of several, for `--ranks` and `--dist each`.

It works through `hotlap_pytest`, which is loaded before it. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import fcntl
import json
import os
from typing import Any, Generator  # noqa: UP035 (Python 3.8 is still in many images.)

import pytest

Wrapper = Generator[None, Any, None]
_SETTINGS = json.loads(os.environ["HOTLAP_PYTEST"])


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_load_initial_conftests(early_config: Any) -> Wrapper:
    """A rank joins before `conftest.py` is imported, since that may already wait for the others."""
    if _SETTINGS["ranks"] > 1:
        rank, options = int(os.environ["RANK"]), early_config.known_args_namespace
        early_config.pluginmanager.getplugin("hotlap").join_ranks(rank)
        if getattr(options, "cov_source", None):
            early_config.pluginmanager.register(CoverageInTurn(rank), "hotlap-coverage")
            if rank:
                options.cov_report, options.cov_fail_under = {"": None}, 0
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Wrapper:
    option = config.option
    if getattr(option, "dist", "") == "each":
        if _SETTINGS["ranks"] > 1 or _SETTINGS["is_worker"]:
            raise pytest.UsageError("--dist each starts its own ranks; drop --ranks and --workers")
        option.maxworkerrestart = "0"  # A new worker could not join the others' process group.
    if _SETTINGS["ranks"] > 1 and int(os.environ["RANK"]):
        option.xmlpath = option.benchmark_json = None
    if (rank := getattr(config, "workerinput", {}).get("hotlap_rank")) is not None:
        config.pluginmanager.getplugin("hotlap").join_ranks(rank)
    yield


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """In xdist's controller, before it starts a worker."""
    specs = node.nodemanager.specs
    if node.config.option.dist == "each" and len(specs) > 1:
        node.workerinput["hotlap_rank"] = [spec.id for spec in specs].index(node.gateway.id)
        node.config.pluginmanager.getplugin("hotlap").hotlap.send("RanksStarted", count=len(specs))


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any, error: object) -> None:
    if error and (rank := node.workerinput.get("hotlap_rank")) is not None:
        node.config.pluginmanager.getplugin("hotlap").hotlap.send("RankLost", rank=rank)


class CoverageInTurn:
    """pytest-cov adds a process's data to one file. Ranks do that from the last to the first."""

    def __init__(self, rank: int) -> None:
        stem = _SETTINGS["socket"]
        self._own, self._next = (open(f"{stem}.{n}", "w") for n in (rank, rank + 1))  # noqa: SIM115
        fcntl.lockf(self._own, fcntl.LOCK_EX)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Wrapper:
        error = (yield).excinfo
        if not error or isinstance(error[1], session.Failed):
            fcntl.lockf(self._next, fcntl.LOCK_EX)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._own.close()
