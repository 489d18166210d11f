"""Works out what a request's jobs may use of this machine, asking the user where that is needed."""

from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.local.user import Ask, agrees
from hotlap.planning.project import Project
from hotlap.sandbox.launcher import SandboxProbe
from hotlap.sandbox.mounts import read_shares
from hotlap.sandbox.obstacles import with_fix
from hotlap.worker.machine import MachineOptions


def machine_options(
    project: Project, probe: SandboxProbe | None, ask: Ask | None
) -> tuple[MachineOptions, list[str]]:
    """With notes for the user. There is no probe if no sandbox is wanted."""
    request, settings = project.request, project.settings
    asked_env = _agreed(project, "pass-env", settings.asked_pass_env, "HOTLAP_PASS_ENV", ask)
    own_shares, shares, notes = (*request.share, *settings.share), {}, []
    if is_sandboxed := bool(probe and not probe.obstacle):
        asked = tuple(entry for entry in settings.asked_share if entry not in own_shares)
        shares = read_shares(
            _agreed(project, "share", asked, "--share", ask), project.settings_root
        )
        shares |= read_shares(reversed(own_shares), Path(request.directory))
    else:
        if probe and probe.obstacle:
            _check_may_go_without(project, probe.obstacle, ask)
            notes.append(f"the jobs ran without a sandbox: {probe.obstacle}")
        moved = (one for one in (*own_shares, *settings.asked_share) if "=" in one)
        notes += [f"without a sandbox, the share {one} has no effect" for one in moved]
    options = MachineOptions(
        settings=settings,
        is_sandboxed=is_sandboxed,
        pass_env=(*settings.pass_env, *asked_env),
        shares=shares,
        platforms=request.platforms,
        concurrent_jobs=request.concurrent_jobs or settings.concurrent_jobs,
        offline=request.offline,
        cpu=request.cpu,
        working_tree=project.tree.root,
    )
    return options, notes


def _check_may_go_without(project: Project, obstacle: str, ask: Ask | None) -> None:
    problem = f"jobs cannot have a sandbox here: {obstacle}"
    risk = "They could change your files. Run them anyway, from now on?"
    question = f"{with_fix(f'The {problem}.')}\n{risk}"
    home = project.settings.home
    if project.isolation != "auto" and not agrees(home, "no sandbox", question, ask):
        instead = "to run them on the machine itself, use --isolation none"
        raise HotlapError(with_fix(f"{problem}; {instead}"))


def _agreed(
    project: Project, key: str, entries: tuple[str, ...], instead: str, ask: Ask | None
) -> tuple[str, ...]:
    """A repository's own file cannot open the machine to its jobs unasked."""
    for entry in entries:
        wish = f'{project.settings_root}/hotlap.toml asks for {key} = ["{entry}"]'
        if not agrees(project.settings.home, wish, f"{wish}.\nAllow it, from now on?", ask):
            fix = f"allow it once on a terminal, or give it yourself with {instead}"
            raise HotlapError(f"{wish}, which needs your consent; {fix}")
    return entries
