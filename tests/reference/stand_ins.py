"""Stand-ins for what cannot be had in a test: GPU wheels, downloads and third-party actions."""

import contextlib
import io
import ssl
import subprocess
import tarfile
import textwrap
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Serves https://HOST/PATH/NAME from a folder, by NAME. It is both curl and wget.
DOWNLOADER = """#!/bin/sh
for word; do
    case $previous in -o) target=$word;; esac
    case $word in https://*) name=${word##*/};; esac
    previous=$word
done
cp "%s/$name" "${target:-$name}"
"""


def wheel(folder, name, version, source="", tag="py3-none-any", module=None):
    path = folder / f"{name}-{version}-{tag}.whl"
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{module or name}/__init__.py", f"__version__ = {version!r}\n{source}")
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        archive.writestr(
            f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return path


def tarball(files, mode="w:gz", permissions=0o644):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as tar:
        for name, content in files.items():
            body = (
                content
                if isinstance(content, bytes)
                else textwrap.dedent(content).lstrip().encode()
            )
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(body), permissions
            tar.addfile(entry, io.BytesIO(body))
    return data.getvalue()


def javascript_action(project, name, ref, inputs, script):
    repository = project.on_github(name)
    declared = ", ".join(f"{one}: {{}}" for one in inputs.split())
    repository.write(
        "action.yml", f"inputs: {{{declared}}}\nruns: {{using: node20, main: main.js}}"
    )
    repository.write("main.js", f'const fs = require("fs"), env = process.env;\n{script}')
    repository.commit()
    repository.git("tag", ref)


@contextlib.contextmanager
def https_proxy(folder, host, content):
    """A proxy on loopback that answers every request for `host` itself. Gives pip's settings for it."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subject = ["-subj", f"/CN={host}", "-addext", f"subjectAltName=DNS:{host}"]
    make = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run([*make, *subject], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_response(200 if self.path == f"{host}:443" else 403)
            self.end_headers()
            with (
                contextlib.suppress(OSError),
                context.wrap_socket(self.connection, server_side=True) as tunnel,
            ):
                Proxy(tunnel, self.client_address, self.server)

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            bundles = dict.fromkeys(
                ["PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"], str(certificate)
            )
            yield {"PIP_PROXY": f"http://127.0.0.1:{server.server_port}", **bundles}
        finally:
            server.shutdown()
