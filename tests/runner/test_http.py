"""The HTTP server of a job's services, against clients that the toolkit's do not stand for."""

import http.client
import json
import socket
import threading

import pytest

from hotlap.runner.services.blobs import Blobs
from hotlap.runner.services.http import HttpServer


@pytest.fixture
def served(tmp_path):
    """One connection to a blob, its path in URLs, and its file."""
    blobs = Blobs(tmp_path, "")
    file = blobs.new_file()
    blobs.upload_url(file)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=HttpServer(blobs.routes(), "t").accept, args=[listener]).start()
        connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
        connection.connect()
        yield connection, blobs.download_url(file), file
        connection.close()


def test_one_connection_serves_a_refusal_a_chunked_upload_and_its_download(served):
    connection, path, _ = served
    answers = []
    for request in (
        ("PUT", "/elsewhere", b"never read"),
        ("PUT", path, iter([b"one ", b"two"])),
        ("HEAD", path),
        ("GET", path),
    ):
        connection.request(*request)
        response = connection.getresponse()
        answers.append((response.status, response.getheader("Content-Length"), response.read()))
    assert answers[0][0] == 404
    assert answers[1:] == [(201, "0", b""), (200, "7", b""), (200, "7", b"one two")]


def test_a_client_that_asks_first_is_told_to_send_its_body(served):
    connection, path, file = served
    connection.request("PUT", path, headers={"Expect": "100-continue", "Content-Length": "4"})
    assert connection.sock.recv(100).startswith(b"HTTP/1.1 100")
    connection.send(b"data")
    assert connection.getresponse().status == 201 and file.read_bytes() == b"data"


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"Content-Length": "10"}, b"short"),
        ({"Content-Length": "-1"}, b""),
        ({"Transfer-Encoding": "chunked"}, b"4\r\ndata\r\n"),
    ],
)
def test_a_broken_upload_is_refused_and_leaves_no_file(served, headers, body):
    connection, path, file = served
    connection.request("PUT", path, body, headers)
    connection.sock.shutdown(socket.SHUT_WR)
    response = connection.getresponse()
    assert (response.status, json.load(response)["code"]) == (400, "invalid_argument")
    assert not any(file.parent.iterdir())
