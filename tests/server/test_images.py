"""A server pulls a tag again for each job. The registry is a stand-in that serves one image."""

import contextlib
import gzip
import hashlib
import json
import subprocess
import sys

from tests.docker import busybox_image, uses_docker
from tests.project import job
from tests.server.serving import Server

pytestmark = uses_docker

IMAGE = "127.0.0.1:5000/tool:nightly"
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
REGISTRY = f"""
import http.server as http
class Handler(http.SimpleHTTPRequestHandler):
    def guess_type(self, path):
        return "{MANIFEST}"
http.test(Handler, port=5000, bind="127.0.0.1")
"""


def publish(folder, version):
    def stored(kind, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        (folder / "v2/tool" / kind).mkdir(parents=True, exist_ok=True)
        (folder / "v2/tool" / kind / digest).write_bytes(data)
        return {"digest": digest, "size": len(data)}

    layer = busybox_image()
    files = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    config = {"os": "linux", "rootfs": files, "config": {"Env": [f"VERSION={version}"]}}
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": stored("blobs", json.dumps(config).encode())
        | {"mediaType": "application/vnd.docker.container.image.v1+json"},
        "layers": [
            stored("blobs", gzip.compress(layer, 1, mtime=0))
            | {"mediaType": "application/vnd.docker.image.rootfs.diff.tar.gzip"}
        ],
    }
    stored("manifests", data := json.dumps(manifest).encode())
    (folder / "v2/tool/manifests/nightly").write_bytes(data)


@contextlib.contextmanager
def registry(daemon, folder):
    command = [*daemon.in_its_network, sys.executable, "-uc", REGISTRY]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            assert b"Serving" in process.stdout.readline()
            yield
        finally:
            process.kill()


def test_a_moved_tag_is_pulled_again_and_a_built_image_never(project, daemon, tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    project.env["DOCKER_HOST"] = daemon.host
    steps = "- run: echo version $VERSION\n- uses: docker://busybox\n  with: {args: 'true'}"
    project.workflow(job(steps, container=IMAGE))
    server = Server(project, "share-docker = true").start()

    def run():
        ended = server.ended(*server.push())
        assert ended["conclusion"] == "success"
        return project.hotlap("logs", ended["id"]).out, ended["jobs"][0]["notes"]

    try:
        with registry(daemon, folder):
            publish(folder, "old")
            daemon("pull", IMAGE)
            publish(folder, "new")
            log, notes = run()
        assert ("version new" in log, "Pulling busybox" in log, notes) == (True, False, [])
        assert run()[1] == [f"could not pull {IMAGE} again, and used the copy that is here"]
    finally:
        daemon("rmi", IMAGE, check=False)
        daemon("image", "prune", "-f")
