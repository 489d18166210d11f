import contextlib
import fcntl
import os
import select
import subprocess
import termios
from pathlib import Path

from tests.docker import uses_docker
from tests.project import job, wait_for

PROMPT = "(hotlap) "


class Terminal:
    def __init__(self, near, process):
        self.near, self.process, self.screen = near, process, ""

    def type(self, text):
        os.write(self.near, text.encode())

    def expect(self, text):
        """What came before the text, since the last call."""
        while text not in self.screen:
            assert select.select([self.near], [], [], 120)[0], self.screen
            try:
                self.screen += os.read(self.near, 4096).decode(errors="replace")
            except OSError:
                raise AssertionError(self.screen) from None
        before, _, self.screen = self.screen.partition(text)
        return before

    def status(self):
        with contextlib.suppress(OSError):
            while os.read(self.near, 4096):
                pass
        return self.process.wait(60)


@contextlib.contextmanager
def on_terminal(project, *arguments):
    near, far = os.openpty()
    termios.tcsetwinsize(near, (30, 111))
    modes = termios.tcgetattr(near)
    with subprocess.Popen(
        [*project.prefix, *project.command, *arguments],
        cwd=project.root,
        env=project.env | {"TERM": "xterm"},
        stdin=far,
        stdout=far,
        stderr=far,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # noqa: PLW1509
    ) as process:
        os.close(far)
        try:
            yield Terminal(near, process)
            assert termios.tcgetattr(near) == modes
        finally:
            process.kill()
            os.close(near)


def test_a_shell_has_the_failed_steps_place_variables_and_devices(project):
    project.use_sandbox()
    project.declare_devices(2, '[[runners]]\nlabels = ["self-hosted"]\ndevices = 1\n')
    project.run_steps(
        """
        - run: mkdir sub; echo layer > /tmp/file; echo EXPORTED=exported >> "$GITHUB_ENV"
        - working-directory: sub
          env: {OWN: "${{ secrets.KEY }}"}
          run: echo "script $((6 * 7))"; test -e mended
        """,
        *("-s", "KEY=some-key"),
        status=1,
    )
    with on_terminal(project, "shell", "last") as terminal:
        terminal.expect("Value of KEY")
        terminal.type("typed-key\n")
        terminal.expect(PROMPT)
        terminal.type("echo $(cat /tmp/file) $EXPORTED $OWN $CUDA_VISIBLE_DEVICES $(stty size)\n")
        terminal.expect("layer exported typed-key GPU-0 30 111")
        assert "shell in a" in project.hotlap("devices").out
        terminal.type("sh -c 'echo $((1 + 1))asleep; exec sleep 600'\n")
        terminal.expect("2asleep")
        terminal.type("\x03")
        terminal.expect(PROMPT)
        second = project.start("shell", "1", "a", "-s", "KEY=k", "-c", "ls")
        wait_for(lambda: "waiting for its folder" in Path(f"{second.output}.err").read_text())
        terminal.type("touch mended; $HOTLAP_STEP; exit 7\n")
        terminal.expect("script 42")
        assert terminal.status() == 7
    listed = project.finish(second)
    assert (listed.status, listed.out) == (0, "mended\n")
    assert project.hotlap("rerun", "1", "--from-step", "-s", "KEY=k").status == 0
    for arguments, message in (
        (["1"], "has been resumed since"),
        (["2"], "only failed jobs are kept"),
        (["1", "b"], 'no job "b"'),
    ):
        refused = project.hotlap("shell", *arguments)
        assert refused.status == 2 and message in refused.err


def test_a_pause_comes_before_any_other_step_with_the_jobs_processes_alive(project):
    project.workflow(
        job(
            """
            - run: sleep 600 > /dev/null 2>&1 & echo "PID=$!" >> "$GITHUB_ENV"
            - {name: Tolerated, run: exit 1, continue-on-error: true}
            - {name: Check, run: echo "evidence $((6 * 7))"; exit 1}
            - {if: always(), run: test -e from-shell && echo later >> "$TRACE"}
            """
        )
    )
    arguments = ("run", "--pause-on-failure", "--env", f"TRACE={project.trace_file}")
    with on_terminal(project, *arguments) as terminal:
        assert "│ evidence 42" in terminal.expect('Paused: a failed at "Check"')
        terminal.expect(PROMPT)
        assert 'in "Check"' in wait_for(lambda: "✗" in (out := project.hotlap("why").out) and out)
        assert "run 1 is still going" in project.hotlap("shell", "last").err
        terminal.type("kill -0 $PID && touch from-shell; exit\n")
        assert terminal.status() == 1
    assert project.trace == ["later"]


def test_a_file_made_in_a_pause_outlasts_going_back(project):
    def write(text):
        steps = f"- uses: actions/checkout@v4\n- run: echo {text} > made\n"
        project.workflow(job(f"{steps}- run: grep new made && cat notes"))

    write("old")
    with on_terminal(project, "run", "--pause-on-failure") as terminal:
        terminal.expect(PROMPT)
        terminal.type("echo mine > notes; exit\n")
        assert terminal.status() == 1
    write("new")
    resumed = project.hotlap("rerun", "--from-step")
    assert resumed.status == 0 and "kept a shell's notes" in resumed.out, resumed.text


@uses_docker
def test_in_a_container_a_pause_has_the_services_and_a_resume_names_their_loss(project, docker):
    serve = "sh -c 'echo served > /tmp/index.html; httpd -f -h /tmp'"
    project.workflow(
        job(
            "- run: echo built > file\n- run: test -e file -a $GITHUB_RUN_ATTEMPT = 2",
            container="busybox",
            services=f'{{web: {{image: busybox, command: "{serve}"}}}}',
        )
    )
    with on_terminal(project, "run", "--pause-on-failure") as terminal:
        terminal.expect(PROMPT)
        terminal.type("echo $(wget -qO- web) $(cat file) $FROM_IMAGE; exit\n")
        terminal.expect("served built yes")
        assert terminal.status() == 1
    resumed = project.hotlap("rerun", "last", "--from-step")
    assert resumed.status == 0, resumed.text
    assert "the job's container" in resumed.out and "services (web)" in resumed.out


def test_the_step_of_a_shell_is_the_script_that_failed_inside_a_composite_action(project):
    project.write(
        "inner/action.yml",
        """
        inputs: {word: {}}
        runs:
          using: composite
          steps:
            - {id: made, shell: sh, run: 'mkdir sub; echo A=set >> "$GITHUB_ENV"; echo b=out >> "$GITHUB_OUTPUT"'}
            - {shell: sh, run: exit 4, continue-on-error: true}
            - shell: sh
              working-directory: sub
              run: echo ${{ inputs.word }} $A ${{ steps.made.outputs.b }} ${PWD##*/} ${GITHUB_ACTION_PATH##*/}; exit 5
        """,
    )
    project.write(
        "outer/action.yml", "runs: {using: composite, steps: [{uses: ./inner, with: {word: hi}}]}"
    )
    project.run_steps("- uses: actions/checkout@v4\n- uses: ./outer", status=1)
    again = project.hotlap("shell", "-c", "$HOTLAP_STEP")
    assert (again.status, again.out) == (5, "hi set out sub inner\n")

    project.run_steps("- {uses: actions/download-artifact@v4, with: {name: none}}", status=1)
    again = project.hotlap("shell", "-c", "$HOTLAP_STEP")
    assert again.status == 2 and "has no script" in again.out
