"""`docker` inside a job: what the job starts is labelled as its own, and it reaches nothing else.

Containers and networks get the job's id after their names, so that two jobs can use one name.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys

from ..arguments import Arguments
from ..paths import translate
from ..wrapped_job import CONTAINER_FACTS, READ_ONLY_MOUNTS, WrappedJob, exec_program
from . import options, runner_container
from .client import call
from .devices import narrow_devices
from .images import MAKING_IMAGES, JobImages
from .names import DockerNames, claim_mounted_volumes, claim_volume

_ALIASES = {"ls": "ps", "list": "ps", "remove": "rm"}
# The commands on existing containers, with their options that take a value.
_ON_FIRST_OPERAND = {
    "exec": "-e --env --env-file -u --user -w --workdir --detach-keys",
    "commit": "-a --author -c --change -m --message",
    "port": "",
    "top": "",
}
_ON_EVERY_OPERAND = {
    **dict.fromkeys(["diff", "pause", "rm", "unpause", "wait"], ""),
    **dict.fromkeys(["kill", "restart", "stop"], "-s --signal -t --time --timeout"),
    **dict.fromkeys(["attach", "start"], "--detach-keys --checkpoint --checkpoint-dir"),
    "export": "-o --output",
    "logs": "--since --until -n --tail",
    "stats": "--format",
    "update": "--restart --cpus --cpuset-cpus -c --cpu-shares -m --memory --memory-swap "
    "--pids-limit",
}
_PRINTING_NAMES = ("kill", "pause", "restart", "rm", "start", "stats", "stop", "unpause", "update")
_PRUNING = ("system", "container", "network", "volume", "image", "builder", "buildx")
_LISTING = "-f --filter --format -n --last"
_NETWORK_CREATE_PLAIN = "--attachable --config-only --ingress --internal --ipv4 --ipv6 --help"


def main() -> None:
    """`docker` in a job's container: the image's own command, behind this same wrapper."""
    folder, program, *arguments = sys.argv[1:]
    job = WrappedJob(folder, CONTAINER_FACTS)
    others = [one for one in os.get_exec_path() if one != os.path.dirname(program)]
    docker = shutil.which("docker", path=os.pathsep.join(others))
    if docker is None:
        print("docker: not found", file=sys.stderr)
        sys.exit(127)
    job.facts["docker"] = os.path.abspath(docker)
    if not (os.environ.get("DOCKER_HOST") or "unix:").startswith("unix:"):
        job.facts.update(host_paths={}, real_paths={})  # A service's daemon has its own files.
    _work_at_host_path(job.facts["host_paths"])
    sys.exit(run_docker(job, arguments))


def _work_at_host_path(paths: dict[str, str]) -> None:
    """Compose reads mounts from its folder, and marks its containers with it."""
    on_host = translate(os.getcwd(), paths)
    if on_host and os.path.isdir(on_host):
        os.chdir(on_host)
        os.environ["PWD"] = on_host


def run_docker(job: WrappedJob, words: list[str]) -> int:
    whole = Arguments(words, valued=options.GLOBAL_OPTIONS, interspersed=False)
    if whole.operands[:1] == ["compose"] and not job.facts.get("is_proxied", True):
        _work_at_host_path(job.facts["real_paths"])
    wrapper = _Wrapper(job, [job.facts["docker"], *whole.option_words()])
    return wrapper.run(whole.operands)


class _Wrapper:
    def __init__(self, job: WrappedJob, docker: list[str]) -> None:
        self._job = job
        self._docker = docker
        self._names = DockerNames(docker, job.facts["id"], job.facts["folder"])
        self._images = JobImages(job, docker)

    def run(self, words: list[str]) -> int:
        group, command = [*words, "", ""][:2]
        if command == "prune" and group in _PRUNING:
            return self._prune(group, words[2:])
        if group in ("network", "volume"):
            return self._network_or_volume(group, _ALIASES.get(command, command), words[2:])
        if group == "container":
            return self._container(_ALIASES.get(command, command), words[2:], words)
        if group == "rmi" or (group == "image" and command in ("rm", "remove")):
            return self._images.remove(words[1 if group == "rmi" else 2 :])
        if group in ("image", "buildx", "builder") and command in MAKING_IMAGES:
            return self._make_image([group], command, words[2:])
        return self._container(group, words[1:], words)

    def _container(self, command: str, words: list[str], original: list[str]) -> int:
        if command in ("run", "create"):
            return self._exec(command, *self._new_container(words))
        if command == "ps":
            return self._list("container", ["ps"], words)
        if command == "events":
            arguments = Arguments(words, valued=f"{_LISTING} --since --until")
            arguments.change("-f --filter", self._names.in_filter)
            own = f"--filter=label={self._names.label}"
            return self._with_plain_names(command, own, *arguments.words())
        if command == "inspect":
            return self._inspect(words, only_containers=original[0] == "container")
        if command in MAKING_IMAGES:
            return self._make_image([], command, words)
        if (changed := self._existing_containers(command, words)) is None:
            return self._exec(*original)
        attaching = ("-a", "--attach", "-i", "--interactive")
        attaches = command == "start" and Arguments(words).values(*attaching)
        if command in _PRINTING_NAMES and not attaches:
            return self._with_plain_names(command, *changed)
        return self._exec(command, *changed)

    def _existing_containers(self, command: str, words: list[str]) -> list[str] | None:
        valued = _ON_FIRST_OPERAND.get(command) or _ON_EVERY_OPERAND.get(command, "")
        arguments = Arguments(words, valued=valued, interspersed=command not in ("exec", "top"))
        names, operands = self._names, arguments.operands
        if command in _ON_EVERY_OPERAND:
            operands[:] = [names.find("container", word) for word in operands]
            if command == "stats" and not operands:
                operands += [item.id for item in names.own("container")] or [names.job]
        elif command in (*_ON_FIRST_OPERAND, "rename") and operands:
            operands[0] = names.find("container", operands[0])
            if command == "rename":
                operands[1:] = [word + names.suffix for word in operands[1:]]
        elif command == "cp":
            operands[:] = [names.before_colon(word) for word in operands]
        else:
            return None
        return arguments.words()

    def _new_container(self, words: list[str]) -> list[str]:
        arguments, facts = options.read_run_arguments(words), self._job.facts
        names = self._names
        is_jobs = runner_container.is_for_the_job(arguments, facts)
        narrow_devices(arguments, facts["lease"], self._job.note, by_default=is_jobs)
        options.move_mounts(arguments, facts.get("host_paths", {}))
        options.place_mounts(arguments, facts["real_paths"], self._job.note)
        for path in options.read_only_sources(arguments):
            self._job.record(READ_ONLY_MOUNTS, os.path.abspath(path))
        if is_jobs:
            runner_container.equip(arguments, facts)
        claim_mounted_volumes(names, arguments, self._job.note)
        options.make_name_unique(arguments, names.suffix)
        arguments.change("--network --net", names.network)
        arguments.change("--pid --ipc", names.after_container_colon)
        arguments.change("--volumes-from", lambda text: names.before_colon(f"{text}:").rstrip(":"))
        arguments.change("--link", lambda t: names.before_colon(t if ":" in t else f"{t}:{t}"))
        return ["--label", names.label, *arguments.words()]

    def _make_image(self, prefix: list[str], command: str, words: list[str]) -> int:
        changed = self._existing_containers(command, words) or list(words)
        # In place: `build` has too many options, from too many versions, to be parsed.
        for index, word in enumerate(words if command == "build" else ()):
            if word.startswith("--network="):
                changed[index] = "--network=" + self._names.network(word.partition("=")[2])
            elif index and words[index - 1] == "--network":
                changed[index] = self._names.network(word)
        return self._images.make(prefix, command, changed)

    def _list(self, kind: str, command: list[str], words: list[str]) -> int:
        arguments = Arguments(words, valued=_LISTING)
        self._names.list_only_own(kind, arguments)
        return self._with_plain_names(*command, *arguments.words())

    def _inspect(self, words: list[str], *, only_containers: bool) -> int:
        arguments = Arguments(words, valued="-f --format --type")
        kind = ["container" if only_containers else "", *arguments.values("--type")][-1]
        arguments.change("-f --format", self._names.in_template)
        arguments.operands = [self._inspected(kind, word) for word in arguments.operands]
        command = ["container", "inspect"] if only_containers else ["inspect"]
        return self._with_plain_names(*command, *arguments.words())

    def _inspected(self, kind: str, word: str) -> str:
        """With no kind, Docker tries containers, images, networks and volumes, in that order."""
        names = self._names
        if kind in ("container", "network", "volume"):
            return names.find(kind, word, foreign=kind != "container")
        if kind:
            return word
        container = names.find("container", word)
        if any(item.answers_to(container) for item in names.own("container")):
            return container
        if image := self._images.find(word):
            return image.id
        renamed = (names.find(one, word, foreign=True) for one in ("network", "volume"))
        return next((name for name in renamed if name != word), container)

    def _network_or_volume(self, kind: str, command: str, words: list[str]) -> int:
        names = self._names
        if command == "ps":
            return self._list(kind, [kind, "ls"], words)
        if command == "create":
            return self._create(kind, Arguments(words, plain=_NETWORK_CREATE_PLAIN))
        valued = "--format --alias --ip --ip6 --link --link-local-ip --driver-opt --gw-priority"
        arguments = Arguments(words, valued=f"{valued} -f" if command == "inspect" else valued)
        joins = command in ("connect", "disconnect")
        arguments.operands = [
            names.find("container", word)
            if joins and index
            else names.find(kind, word, foreign=command not in ("rm", "update"))
            for index, word in enumerate(arguments.operands)
        ]
        if command == "connect":
            self._add_alias(arguments)
        return self._with_plain_names(kind, *filter(None, [command]), *arguments.words())

    def _create(self, kind: str, arguments: Arguments) -> int:
        names = self._names

        def known(name: str) -> str:
            if kind == "network":
                return name + names.suffix
            return claim_volume(names, name, arguments.option_words(), self._job.note)

        arguments.operands = [known(name) for name in arguments.operands]
        return self._with_plain_names(kind, "create", "--label", names.label, *arguments.words())

    def _add_alias(self, arguments: Arguments) -> None:
        """Others on the network look the container up by its plain name."""
        network, container = [*arguments.operands, "", ""][:2]
        if options.has_aliases(network):
            own = (item for item in self._names.own("container") if item.answers_to(container))
            arguments.options += [("--alias", self._names.plain(item.name)) for item in own]

    def _prune(self, group: str, words: list[str]) -> int:
        if group in ("system", "image", "builder", "buildx"):
            self._job.note(
                f"`docker {group} prune` left the machine's images and build cache alone"
            )
        kinds = ["container", "network"] if group == "system" else [group]
        own = ["--force", "--filter", f"label={self._names.label}"]
        pruned = (kind for kind in kinds if kind in ("container", "network", "volume"))
        extra = [] if group == "system" else words
        commands = ([*self._docker, kind, "prune", *own, *extra] for kind in pruned)
        return max(map(subprocess.call, commands), default=0)

    def _exec(self, *words: str) -> int:
        exec_program([*self._docker, *words])

    def _with_plain_names(self, *words: str) -> int:
        return call([*self._docker, *words], hidden_suffix=self._names.suffix)
