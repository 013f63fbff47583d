"""The Python client's surface, and what it says of a caller's mistakes."""

import math
import re
import ssl
import threading
import time
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import attachsvc
from attachsvc import Client, Code, Error
from tests.e2e.certificates import certificate
from tests.support.environment import free_port

VOLUME, INSTANCE = "vol-0123456789abcdef0", "i-0123456789abcdef0"


def refusal(call, *arguments, **options):
    with pytest.raises(Error) as raised:
        call(*arguments, **options)
    return raised.value


def test_the_manual_names_everything_that_is_public():
    page = (Path(__file__).parents[2] / "docs/reference/python-client.md").read_text()
    section = page.partition("# The Python client")[2]
    in_table = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|.*", section, re.MULTILINE)))
    exported = re.findall(r"`(\w+)`", re.search("exports (.*?);", section)[1])

    assert {*in_table, "close"} == {name for name in dir(Client) if not name.startswith("_")}
    assert sorted(exported) == attachsvc.__all__


@pytest.mark.parametrize("rest", [":65536", ":0", ":8470/?wait=1", ":port"])
def test_a_url_that_cannot_be_meant_is_refused(rest):
    assert refusal(Client, f"http://127.0.0.1{rest}").code == Code.INVALID_REQUEST


@pytest.mark.parametrize(
    "options",
    [
        *({"wait": each} for each in (-100, 301, math.inf, math.nan)),
        {"reason": "caf\udce9"},
        {"reason": "x" * 70_000},
    ],
    ids=lambda options: ascii(options)[:24],
)
def test_what_cannot_be_sent_is_an_error_like_any_other(client, options):
    assert refusal(client.detach, VOLUME, INSTANCE, **options).code == Code.INVALID_REQUEST


@pytest.mark.parametrize("tags", [{}, {"a": "b\n"}, {"a": 1}, {"a" * 129: "b"}], ids=range(4))
def test_a_bad_body_is_refused_unsent_and_in_the_services_words(client, service, tags):
    headers = {"Authorization": f"Bearer {service.env['ATTACHSVC_TOKEN']}"}
    path = f"/v1/instances/{INSTANCE}/claims/db"
    problem = client._http.put(path, json={"tags": tags}, headers=headers).json()

    with Client(f"http://127.0.0.1:{free_port()}") as unconnected:
        error = refusal(unconnected.claim, "db", INSTANCE, tags)

    assert (error.code, error.detail) == (Code.INVALID_REQUEST, problem["detail"])


def test_a_time_with_no_zone_is_local(client, ec2, monkeypatch):
    client.attach(volume := ec2.add_volume(), ec2.add_instance(), wait=0)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-9")
        time.tzset()
        local = datetime.now().astimezone().replace(tzinfo=None)
        recent = list(client.events(volume=volume, since=local - timedelta(hours=1)))
    time.tzset()

    assert recent


def test_a_url_with_a_wrong_path_or_scheme_says_so(service):
    with Client(f"{service.url}/v1", token=service.env["ATTACHSVC_TOKEN"]) as client:
        assert "leave /v1" in refusal(client.status).detail
    with Client(service.url.replace("http", "https")) as client:
        assert "must start with http://" in refusal(client.status).detail


def test_each_mistake_about_tls_says_what_to_do(tmp_path):
    chain, key = certificate(tmp_path / "service")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(chain, key)

    def detail(start, **options):
        threading.Thread(target=server.handle_request, daemon=True).start()
        with Client(f"{start}:{server.server_port}", **options) as client:
            return refusal(client.status).detail

    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)

        assert "must start with https://" in detail("http://127.0.0.1")
        assert "set ca_file" in detail("https://127.0.0.1")
        assert "a name that is in" in detail("https://localhost", ca_file=chain)
