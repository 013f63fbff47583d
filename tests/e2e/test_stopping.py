"""However the process ends, the next one finishes what it accepted, and nothing is done twice."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.ec2sim import SimServer
from tests.support.environment import eventually
from tests.support.process import ServiceProcess

pytestmark = pytest.mark.slow


def test_kill_9_loses_no_accepted_request(ec2, endpoint, tmp_path):
    instance = ec2.add_instance()
    leaving, arriving = ec2.add_volume(on=instance), [ec2.add_volume() for _ in range(5)]

    with ServiceProcess(endpoint, tmp_path, settle_time=0.3) as service:

        def kill_before_the_reply(call):
            if call.action == "AttachVolume":
                ec2.on_call = None
                service.process.kill()

        client = service.client
        client.pause()
        accepted = [client.attach(volume, instance, wait=0) for volume in arriving]
        accepted.append(client.detach(leaving, instance, wait=0))
        service.kill()

        service.start()
        assert client.status().pause.paused
        ec2.on_call = kill_before_the_reply
        client.resume()
        assert service.process.wait(timeout=60) == -signal.SIGKILL

        service.start()
        *attached, detached = (client.follow(each, timeout=60) for each in accepted)

    assert [each.state for each in (*attached, detached)] == ["attached"] * 5 + ["detached"]
    assert ec2.data_volumes(instance) == {each.device: each.volume_id for each in attached}
    assert sorted(each.volume for each in ec2.transitions) == sorted([leaving, *arriving])


def test_sigterm_answers_waiting_callers_even_when_ec2_is_silent(ec2, tmp_path):
    instance, volume = ec2.add_instance(), ec2.add_volume()
    ec2.lose_reply("AttachVolume")

    def fall_silent(call):
        if call.action == "AttachVolume":
            ec2.outage = "silent"

    ec2.on_call = fall_silent
    with (
        SimServer(ec2, timeout=600) as server,
        ThreadPoolExecutor() as threads,
        httpx2.Client(verify=False, timeout=60) as http,
        ServiceProcess(server.url, tmp_path, attach_timeout=600) as service,
    ):
        path = f"{service.url}/v1/instances/{instance}/attachments/{volume}"
        waiting = threads.submit(http.put, path, params={"wait": 300})
        eventually(lambda: ec2.outage)
        unread = ec2.add_instance()
        reading = threads.submit(http.get, f"{service.url}/v1/instances/{unread}/devices")
        eventually(lambda: any(unread in str(each.params) for each in ec2.calls))

        assert service.stop() == 0
        reply = waiting.result()
        assert (reply.status_code, reply.json()["state"]) == (202, "attaching")
        assert (reading.result().status_code, reading.result().json()["retryable"]) == (503, True)
        logged = [json.loads(line) for line in service.log.read_text().splitlines()]
        assert [each for each in logged if each["level"] == "error"] == []

        ec2.calm()
        service.start()
        location = httpx2.URL(service.url).join(reply.headers["Location"])
        assert http.get(location, params={"wait": 50}).json()["state"] == "attached"

    assert ec2.count("AttachVolume") == 1
