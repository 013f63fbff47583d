"""Malformed requests get a problem that names the cause, and change nothing."""

import json
import socket

import pytest

from tests.api.deployment import devices, pair, problem

I, V = "i-0123456789abcdef0", "vol-0123456789abcdef0"  # noqa: E741
PAIR, DEVICES = pair(I, V), devices(I)
REPORT, CLAIM = f"/v1/instances/{I}/report", f"/v1/instances/{I}/claims"
JSON = {"Content-Type": "application/json"}
MALFORMED = [
    (f"PUT {pair(V, I)}", None, "it is a volume id"),
    (f"PUT {pair(I, 'vol-123')}", None, "8 or 17 hex digits"),
    (f"PUT {pair(I, 'vol-%00%ff%0a')}", None, "is not a volume id"),
    (f"GET {devices('i-' + 'f' * 5000)}", None, "is not an instance id"),
    (f"PUT {PAIR}?wait=301", None, "wait: Input should be less than or equal to 300"),
    (f"PUT {PAIR}?wait=-1", None, "wait:"),
    (f"PUT {PAIR}?wait=nan", None, "wait:"),
    (f"GET {DEVICES}?wait=nan", None, "wait:"),
    (f"GET {DEVICES}?wait=inf", None, "wait:"),
    (f"GET {DEVICES}?fresh=maybe", None, "fresh:"),
    (f"PUT {PAIR}?device=sdf", None, "'device' is not a parameter"),
    (f"DELETE {PAIR}?generaton=abc", None, "'generaton' is not a parameter"),
    (f"DELETE {PAIR}?generation=", None, "generation:"),
    (f"DELETE {PAIR}?force=false&force=true&reason=x", None, "force is given more than once"),
    (f"DELETE {PAIR}?force=true", None, "need a reason"),
    (f"DELETE {PAIR}?force=true&reason=%20", None, "need a reason"),
    (f"DELETE {PAIR}?reason=a%0Ab", None, "reason: it holds a control character"),
    (f"DELETE {PAIR}?reason={'x' * 501}", None, "at most 500"),
    (f"DELETE {PAIR}", {"generation": "abc"}, "takes no body"),
    (f"PUT {PAIR}", {"devcie": "sdf"}, "'devcie' is not a field"),
    (f"PUT {PAIR}", {"device": "/dev/sdf1"}, "partition"),
    (f"PUT {PAIR}", {"device": "/dev/nvme1n1"}, "such as /dev/sdf"),
    (f"PUT {PAIR}", {"device": ""}, "such as /dev/sdf"),
    (f"PUT {PAIR}", {"device": 7}, "device:"),
    (f"PUT {PAIR}", {"takeover": "false"}, "takeover:"),
    (f"PUT {PAIR}", [], "the body: it must be a JSON object"),
    (f"PUT {PAIR}", b'{"device": ', "not valid JSON"),
    (f"PUT {PAIR}", b'{"device": "\xff"}', "UTF-8"),
    (f"PUT {PAIR}", b'{"device": "\\ud800"}', "device:"),
    (f"PUT {PAIR}", b'{"\\ud800": 1}', "unicode"),
    (f"PUT {PAIR}", b"[" * 60_000, "JSON"),
    (f"PUT {PAIR}/format", {}, "uuid"),
    (f"PUT {PAIR}/format", {"uuid": "; mkfs"}, "uuid:"),
    (f"PUT {REPORT}", None, "the body: Field required"),
    (f"PUT {REPORT}", {}, "mounted: Field required"),
    (f"PUT {REPORT}", {"mounted": [V, I]}, "mounted.1:"),
    (f"PUT {REPORT}", {"mounted": [V] * 257}, "at most 256"),
    (f"PUT {REPORT}", {"mounted": [], "filesystems": [V] * 257}, "at most 256"),
    (f"PUT {REPORT}", {"mounted": [], "revision": 2**64}, "revision:"),
    (f"PUT {REPORT}", b'{"mounted": [], "revision": ' + b"9" * 9000 + b"}", "JSON"),
    (f"PUT {CLAIM}/db", {"tags": {}}, "at least 1"),
    (f"PUT {CLAIM}/db", {"tags": {str(n): "" for n in range(51)}}, "at most 50"),
    (f"PUT {CLAIM}/db", {"tags": {"a\0": "b"}}, "control character"),
    (f"PUT {CLAIM}/db", b'{"tags": {"\\ud800": "\\udfff"}}', "unicode"),
    (f"PUT {CLAIM}/a%20b", {"tags": {"a": "b"}}, "name:"),
    ("PUT /v1/pause", {"reason": "\x1b[2J"}, "control character"),
    ("POST /v1/login", {"url": "https://sts.example"}, "'url' is not a field"),
    ("POST /v1/reconcile?instance_id=", None, "is not an instance id"),
    (f"DELETE /v1/instances/{I}/quarantine?letter=", None, "such as /dev/sdf"),
    ("GET /v1/instances?limit=1001", None, "limit:"),
    ("GET /v1/instances?limit=0", None, "limit:"),
    ("GET /v1/instances?search=%00", None, "control character"),
    ("GET /v1/instances?cursor=x", None, "cursor:"),
    ("GET /v1/attachments?state=stuck", None, "attaching|attached"),
    ("GET /v1/attachments?cursor=a:b:c", None, "cursor:"),
    ("GET /v1/events?since=yesterday", None, "since:"),
    ("GET /v1/events?since=0000-01-01T00:00:00Z", None, "since:"),
    (f"GET /v1/events?cursor={2**64}", None, "cursor:"),
]


@pytest.mark.parametrize(("line", "body", "cause"), MALFORMED, ids=range(len(MALFORMED)))
@pytest.mark.slow
def test_a_malformed_request_is_told_its_mistake(api, line, body, cause):
    content = body if body is None or isinstance(body, bytes) else json.dumps(body)

    answer = problem(api.admin.request(*line.split(), content=content, headers=JSON))

    assert answer.startswith("422 invalid_request") and cause in answer
    assert len(answer) < 600 and answer.isprintable()


def test_a_body_that_is_not_declared_as_json_is_not_ignored(admin):
    assert "Content-Type" in problem(admin.put(PAIR, content=b'{"device": "sdf"}'))


def test_ids_are_taken_as_pasted(admin, ec2):
    instance, volume = ec2.add_instance(id="i-0badcafe"), ec2.add_volume()

    told = admin.put(pair(f"%20{instance.upper()}", f"{volume.upper()}%0A")).json()

    assert (told["instance_id"], told["volume_id"]) == (instance, volume)


def test_a_wrong_route_or_method_is_a_problem_too(admin):
    for path in ("/v2/status", "/v1/status/", "/ui/%2e%2e/app.py", "/ui/..%2fapp.py"):
        assert problem(admin.get(path)).startswith("404 route_not_found")
    assert problem(wrong := admin.post(PAIR)).startswith("405 method_not_allowed")
    assert wrong.headers["allow"] == "DELETE, GET, PUT"


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_may_have_64_kib_and_no_more(admin, ec2, chunked):
    def put(size):
        body = b'{"mounted": []}'.ljust(size)
        content = (body[at : at + 1000] for at in range(0, size, 1000)) if chunked else body
        return admin.put(
            f"/v1/instances/{ec2.add_instance()}/report", content=content, headers=JSON
        )

    assert put(65536).status_code == 200
    for size in (65537, 5_000_000):
        assert problem(put(size)) == "413 too_large: the body is larger than 64 KiB"


def connection_to(api):
    return socket.create_connection(("127.0.0.1", api.service.port), timeout=30)


def test_a_body_that_is_announced_too_large_is_not_waited_for(api):
    with connection_to(api) as raw:
        raw.sendall(b"POST /v1/login HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999999\r\n\r\n")

        assert raw.recv(100).startswith(b"HTTP/1.1 413")


def test_headers_cannot_grow_without_end(api):
    with connection_to(api) as raw, pytest.raises(ConnectionError):
        raw.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\nPadding: ")
        for _ in range(500):
            raw.sendall(b"x" * 65536)


@pytest.mark.slow
def test_a_caller_who_hangs_up_halfway_leaves_no_fault_in_the_log(api):
    with connection_to(api) as raw:
        raw.sendall(b"POST /v1/login HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{")

    assert api.stranger.get("/openapi.json").status_code == 200
    assert [each for each in api.log() if each["level"] == "error"] == []
