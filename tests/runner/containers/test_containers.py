import base64
import subprocess
import sys

import pytest

from tests.docker import uses_docker
from tests.project import USERS, job, wait_for

pytestmark = uses_docker


def in_image(project, image="busybox", **keys):
    """A `container` that can write to the trace."""
    more = "".join(f", {key}: {value}" for key, value in keys.items())
    return f"{{image: {image}, volumes: ['{project.shared}:{project.shared}']{more}}}"


@pytest.mark.parametrize("user", USERS)
def test_steps_and_built_ins_run_in_the_container_with_githubs_paths(project, docker, user):
    project.use_sandbox(user)
    project.write("file", "checked out\n")
    outcome = project.run_steps(
        """
        - uses: actions/checkout@v4
        - id: s
          env: {LINES: "a\\nb"}
          run: |
            echo "$PWD ${{ github.workspace }} $HOME $FROM_IMAGE $OWN $(hostname) $(cat file)" >> "$TRACE"
            echo "out=$(echo "$LINES" | wc -l)" >> "$GITHUB_OUTPUT"; echo /opt/bin >> "$GITHUB_PATH"
            mkdir -p /opt/bin made/by/root; printf '#!/bin/sh\\necho tool' > /opt/bin/tool; chmod +x /opt/bin/tool
        - {uses: actions/cache/save@v4, with: {path: /opt/bin, key: k}}
        - {uses: actions/upload-artifact@v4, with: {path: /opt/bin}}
        - run: rm -r /opt/bin; touch made/by/root/file
        - {uses: actions/cache/restore@v4, with: {path: /opt/bin, key: k}}
        - {uses: actions/download-artifact@v4, with: {name: artifact, path: /srv}}
        - run: echo "${{ steps.s.outputs.out }} $(tool) $(ls /srv) ${{ hashFiles('file') != '' }} $RUNNER_TEMP" >> "$TRACE"
        """,
        container=in_image(project, env="{OWN: own}", options="--hostname 'box'"),
    )
    assert outcome.trace == [
        "/__w/widgets/widgets /__w/widgets/widgets /github/home yes own box checked out",
        "2 tool tool true /__w/_temp",
    ]


def test_a_label_maps_to_an_image_and_its_user_may_be_anyone(project, docker):
    docker("build", "-t", "as-user", "-", data=b"FROM busybox\nUSER 1234")
    outcome = project.run_steps(
        '- run: touch file; echo "id=$(id -u)" >> "$GITHUB_ENV"\n- run: echo "user $id"',
        "-P",
        "self-hosted=as-user",
    )
    assert "user 1234" in outcome.out


def test_a_javascript_action_reaches_the_services_from_an_image_without_node(
    project, docker, toolkit
):
    container = in_image(project).replace(
        "volumes: [", f"volumes: ['{toolkit.node_modules}:{toolkit.node_modules}', "
    )
    script = """
        fs.writeFileSync("f", "x"); await artifact.uploadArtifact("a", ["f"], ".");
        trace(process.env.FROM_IMAGE, process.cwd(), core.getInput("script").length > 0)
    """
    assert project.run_steps(toolkit(script), container=container).trace == [
        "yes /__w/widgets/widgets true"
    ]
    assert project.hotlap("artifacts", "--json").json[0]["name"] == "a"


def test_setup_python_and_setup_uv_work_in_a_container(project, docker, debian_image):
    outcome = project.run_steps(
        """
        - {uses: actions/setup-python@v5, with: {python-version: "3.11"}}
        - uses: astral-sh/setup-uv@v7
        - run: pip -V | grep -F /__w/_tool/; uv --version; python -c 'import ssl; print("ok")' >> "$TRACE"
        """,
        container=in_image(project, debian_image),
    )
    assert outcome.trace == ["ok"]


WEB = """{web: {image: busybox, ports: [80], env: {TEXT: served}, entrypoint: sh,
      command: "-c 'sleep 1; echo $TEXT > /tmp/index.html; exec httpd -f -h /tmp'",
      options: --health-cmd "wget -qO- localhost" --health-interval 200ms --health-retries 100}, off: {image: "${{ '' || vars.NONE }}"}}"""


def test_a_healthy_service_is_reached_by_name_from_a_container_and_by_port_from_the_host(
    project, docker
):
    by_name = project.run_steps(
        '- run: wget -qO- web >> "$TRACE"', container=in_image(project), services=WEB
    )
    by_port = project.run_steps(
        """
        - run: |
            busybox wget -qO- "127.0.0.1:${{ job.services.web.ports[80] }}" >> "$TRACE"
            docker port ${{ job.services.web.id }} | cut -d: -f1 >> "$TRACE"
        """,
        services=WEB,
    )
    assert (by_name.trace, by_port.trace) == (["served"], ["served", "80/tcp -> 127.0.0.1"])


@pytest.mark.parametrize(
    ("keys", "messages"),
    [
        ({"container": "localhost:1/missing"}, ["is not here, and cannot be pulled"]),
        (
            {"container": "{image: busybox, options: --no-such-option x}"},
            ["cannot start a container", "unknown flag"],
        ),
        ({"container": "{image: busybox, options: --gpus all}"}, ["use --cpu"]),
        (
            {
                "services": """{db: {image: busybox, command: "sh -c 'echo no space for $((1 + 1)); sleep 100'", options: --health-cmd false --health-interval 100ms}}"""
            },
            ["no space for 2", "the service db is unhealthy"],
        ),
    ],
)
def test_a_container_that_cannot_start_fails_the_job_with_the_cause(
    project, docker, keys, messages
):
    outcome = project.run_steps('- run: echo ran >> "$TRACE"', status=1, **keys)
    assert all(message in outcome.out.partition("\n\n")[2] for message in messages), outcome.out
    assert outcome.trace == []


def test_without_a_daemon_the_job_fails_with_the_cause(project):
    env = {"DOCKER_HOST": f"unix://{project.scratch}/none"}
    assert (
        "this job needs Docker"
        in project.run_steps("- run: x", container="busybox", env=env, status=1).out
    )


def test_cpu_drops_gpus_and_says_so(project, docker):
    outcome = project.run_steps(
        "- run: echo", "--cpu", container="{image: busybox, options: --gpus=all --runtime nvidia}"
    )
    assert (
        "--cpu dropped `--gpus all`" in outcome.out
        and "--cpu dropped `--runtime nvidia`" in outcome.out
    )


def test_credentials_go_to_the_registry_and_into_no_file_of_the_users(project, docker):
    """A loopback server stands in for the registry, and records who asks."""
    registry = project.write(
        "../registry.py",
        f"""
        import http.server
        class Registry(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                print(self.headers["Authorization"], file=open({str(project.trace_file)!r}, "a"))
                self.send_response(401); self.send_header("WWW-Authenticate", 'Basic realm="r"'); self.end_headers()
            do_HEAD = do_GET
        server = http.server.HTTPServer(("127.0.0.1", 5000), Registry)
        print(flush=True); server.serve_forever()
    """,
    )
    project.use_sandbox()
    with subprocess.Popen(
        [*docker.in_its_network, sys.executable, registry], stdout=subprocess.PIPE
    ) as server:
        try:
            server.stdout.readline()
            container = "{image: 'localhost:5000/private', credentials: {username: me, password: '${{ secrets.P }}'}}"
            outcome = project.run_steps("- run: x", "-s", "P=sesame", container=container, status=1)
        finally:
            server.kill()
    assert f"Basic {base64.b64encode(b'me:sesame').decode()}" in outcome.trace
    assert not (project.user_home / ".docker").exists()


def test_a_timeout_ends_the_steps_processes_inside_the_container(project, docker):
    outcome = project.run_steps(
        """
        - run: sleep 901 &
        - {run: 'env -i sleep 902 & sleep 903', timeout-minutes: 0.03, continue-on-error: true}
        - run: ps -o args | grep '^sleep' >> "$TRACE"
        """,
        container=in_image(project),
    )
    assert outcome.trace == ["sleep 901"]


def test_a_secret_is_in_no_argument_of_docker_and_kill_9_leaves_no_container(project, docker):
    steps = '- {env: {S: "${{ secrets.S }}"}, run: \'echo "$S" >> "$TRACE"; sleep 900\'}'
    project.workflow(
        job(
            steps,
            container=in_image(project, env="{T: '${{ secrets.S }}'}"),
            services="{s: {image: busybox, command: sleep 900}}",
        )
    )
    process = project.start_run("-s", "S", env={"S": "hunter2" + "-in-docker"})
    wait_for(lambda: project.trace)
    assert "hunter2-in" not in subprocess.check_output(["ps", "-Aww", "-o", "args"], text=True)
    process.kill()
    process.wait()
    assert len(docker.leftovers()) == 3
    project.hotlap("runs")
    assert docker.leftovers() == []


def test_docker_actions_from_an_image_and_from_a_dockerfile(project, docker):
    project.write("act/Dockerfile", 'FROM busybox\nCOPY run.sh /\nENTRYPOINT ["/run.sh", "main"]')
    project.write(
        "act/run.sh",
        """
        #!/bin/sh
        echo "says [$*] [$INPUT_WHO] [$GREETING] [$STATE_s] $GITHUB_WORKSPACE $(cat note)"
        echo s=saved >> "$GITHUB_STATE"; echo out=put >> "$GITHUB_OUTPUT"
        wget -qO- --header "Authorization: Bearer $ACTIONS_RUNTIME_TOKEN" --post-data {} \\
            "${ACTIONS_RESULTS_URL}twirp/github.actions.results.api.v1.ArtifactService/ListArtifacts"
    """,
    )
    project.write(
        "act/action.yml",
        """
        inputs: {who: {default: you}}
        runs:
          using: docker
          image: Dockerfile
          args: ["${{ inputs.who }} all"]
          env: {GREETING: hi}
          post-entrypoint: /run.sh
    """,
    )
    outcome = project.run_steps("""
        - uses: docker://busybox
          with: {entrypoint: sh, args: '-c "echo $INPUT_EXTRA > note"', extra: from-image}
        - {id: d, uses: $/act}
        - run: echo ${{ steps.d.outputs.out }} >> "$TRACE"
    """)
    assert outcome.trace == ["put"]
    assert "says [main you all] [you] [hi] [] /github/workspace from-image" in outcome.out
    assert "says [you all] [you] [hi] [saved]" in outcome.out
    assert '{"artifacts": []}' in outcome.out and "Warning" not in outcome.out


def test_values_of_several_lines_arrive_whole_and_secrets_in_no_argument(project, docker):
    steps = """
        - env: {DOCKER_TAGS: "x:1\\nx y:2", LD_LIBRARY_PATH: "/a\\n/b", SSH_KEY: "${{ secrets.S }}"}
          run: |
            printf '%s\\n' "$LD_X" "$DOCKER_TAGS" "$LD_LIBRARY_PATH" "$SSH_KEY" >> "$TRACE"
            until [ -e "$TRACE.seen" ]; do sleep 0.05; done
    """
    project.workflow(job(steps, container=in_image(project, env='{LD_X: "a\\nb"}')))
    process = project.start_run("-s", "S", env={"S": "first" + "-half\nsecond-half"})
    wait_for(lambda: project.trace or process.poll() is not None)
    arguments = subprocess.check_output(["ps", "-Aww", "-o", "args"], text=True)
    project.trace_file.with_suffix(".seen").touch()
    lines = ["a", "b", "x:1", "x y:2", "/a", "/b", "first-half", "second-half"]
    assert project.finish(process).trace == lines
    assert "--env=SSH_KEY " in arguments and "--env=SSH_KEY=" not in arguments


def test_a_secret_of_several_lines_that_would_steer_docker_is_refused(project, docker):
    steps = '- {env: {DOCKER_CONFIG: "${{ secrets.S }}\\n"}, run: echo}'
    outcome = project.run_steps(steps, "-s", "S=sesame", container="busybox", status=1)
    assert "DOCKER_CONFIG holds a secret" in outcome.out


def test_root_in_a_container_fetches_from_a_plain_users_snapshot(project, docker, debian_image):
    project.use_sandbox("plain")
    project.commit()
    steps = "- uses: actions/checkout@v4\n- run: git fetch origin main; git ls-remote origin"
    project.run_steps(steps, container=debian_image)
