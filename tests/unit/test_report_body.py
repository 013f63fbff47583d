"""A report always fits a request, and its text is never a reason to refuse it."""

import httpx2
import pytest

from attachsvc import Client, Error, wire

INSTANCE = "i-0123456789abcdef0"
VOLUMES = [f"vol-{n:017x}" for n in range(128)]
ACCEPTED = {"revision": 1, "mountable": []}


def client_of(answer):
    """A client whose service is that function, and the bodies that it has been sent."""
    client, sent = Client(), []

    def handle(request):
        assert len(request.content) <= wire.MAX_BODY_BYTES
        sent.append(wire.ReportRequest.model_validate_json(request.content))
        return answer(sent[-1])

    client.close()
    client._http = httpx2.Client(base_url="http://service", transport=httpx2.MockTransport(handle))
    return client, sent


def mount(volume, text, state="mounted"):
    sizes = {"size_bytes": 2**44, "used_bytes": 2**43}
    texts = {"workload": text[:64], "path": f"/{text}", "reason": f"start {text} end"}
    return wire.ReportedMount(volume_id=volume, state=state, **texts, **sizes)


@pytest.mark.parametrize("letter", ["x", '"', "é"])
def test_128_mounts_with_long_texts_all_arrive(letter):
    client, sent = client_of(lambda _: httpx2.Response(200, json=ACCEPTED))
    mounts = [mount(each, letter * 4000) for each in VOLUMES]

    client.report(INSTANCE, VOLUMES, filesystems=VOLUMES, disks=VOLUMES, mounts=mounts)

    assert [each.volume_id for each in sent[0].mounts] == VOLUMES
    assert sent[0].mounts[0].reason.startswith("start") and sent[0].mounts[0].reason.endswith("end")


def test_when_not_all_fit_the_failed_and_the_held_are_kept():
    client, sent = client_of(lambda _: httpx2.Response(200, json=ACCEPTED))
    mounts = [mount(VOLUMES[0], "😀" * 50)] * 400 + [mount(VOLUMES[1], "x", "failed")]
    held = [wire.HeldDisk(volume_id=each, by="😀" * 500) for each in VOLUMES]

    client.report(INSTANCE, VOLUMES, mounts=mounts, held=held)

    assert sent[0].mounts[0].state == "failed" and len(sent[0].held) == 128


def test_odd_text_is_mended():
    odd = wire.ReportedMount(state="failed", reason="a\nb\x00\x1b[2J\udcff\u202e <b>'é")

    assert odd.reason == "a b\ufffd\ufffd[2J\ufffd\ufffd <b>'é"


def test_the_first_report_and_one_after_a_failure_supersede():
    statuses = iter((200, 200, 503, 200, 200))
    client, sent = client_of(lambda _: httpx2.Response(next(statuses), json=ACCEPTED))

    for turn in range(5):
        try:
            client.report(INSTANCE, [], mounts=[])
        except Error:
            assert turn == 2

    assert [each.supersede for each in sent] == [True, False, False, True, False]
