"""The example of a command pool, against a real API server. The test stands in for the kubelet."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.fleet.network import HUB
from tests.fleet.team import TEMPORAL, Team, is_listening, uses_fleet
from tests.project import needs, wait_for

pytestmark = [uses_fleet, needs("kube-apiserver", "kubectl", "etcd", "openssl")]
SCRIPT = Path(__file__).parents[2] / "examples/kubernetes/pool.sh"
POOL = f"""
[temporal]
address = "{TEMPORAL}"
[[pools]]
name = "pods"
type = "command"
labels = ["pod"]
idle-time = 2
start = ["{SCRIPT}", "start", "example/worker", "1"]
stop = ["{SCRIPT}", "stop"]
logs = ["{SCRIPT}", "logs"]
"""


@pytest.fixture
def kubectl(project, on_hub):
    folder = project.scratch
    subprocess.run(["openssl", "genrsa", "-out", folder / "key"], check=True, capture_output=True)
    (folder / "tokens").write_text("a-token,admin,1,system:masters\n")
    server = [
        *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", f"--bind-address={HUB}"),
        *(f"--advertise-address={HUB}", "--cert-dir=certs", "--token-auth-file=tokens"),
        *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
        *("--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"),
    ]
    cluster = {"server": f"https://{HUB}:6443", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "a-token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    project.env |= {"KUBECONFIG": str(folder / "kubeconfig"), "KUBECACHEDIR": str(folder / "cache")}

    def get(what):
        command = ["kubectl", "get", what, "--output=json"]
        done = subprocess.run(command, env=project.env, capture_output=True, check=False)
        return None if done.returncode else json.loads(done.stdout)["items"]

    with (folder / "cluster.log").open("w") as log:
        commands = (["etcd", "--unsafe-no-fsync"], server)
        started = [subprocess.Popen(one, cwd=folder, stdout=log, stderr=log) for one in commands]
    try:
        wait_for(lambda: is_listening(6443), 120)
        wait_for(lambda: len(get("namespaces") or ()) > 3, 120)
        yield get
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_pod_is_made_for_a_job_and_removed_when_its_worker_is_idle(
    project, network, temporal, kubectl
):
    team = Team(project, network, temporal, POOL)
    run = team.push("a:\n  runs-on: pod\n  steps:\n    - run: note ran")
    [pod], [secret] = wait_for(lambda: kubectl("pods")), kubectl("secrets")
    [container] = pod["spec"]["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert container["envFrom"] == [{"secretRef": {"name": secret["metadata"]["name"]}}]
    env = {name: base64.b64decode(text).decode() for name, text in secret["data"].items()}
    env["HOTLAP_HOME"] = os.fspath(project.scratch / "pod")

    worker = project.start(*container["command"][1:], env=env)
    wait_for(lambda: project.trace or team.attempts(run))
    team.passed(run)
    assert "Leaving" in project.finish(worker).out
    assert project.hotlap("worker", env=env).status == 2
    wait_for(lambda: kubectl("pods") == kubectl("secrets") == [])
