"""What only a person at a terminal meets, and commands that outlast the service."""

import contextlib
import json
import os
import signal
import subprocess

import pytest

from tests.support.environment import ATTACHSVC, eventually


@contextlib.contextmanager
def running(service, *arguments, **streams):
    env = service.env | {"TERM": "xterm", "COLUMNS": "200"}
    with subprocess.Popen([ATTACHSVC, *arguments], env=env, text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(screen, words):
    seen = b""
    while words.encode() not in seen:
        seen += os.read(screen, 4096)


@pytest.mark.parametrize("keys", ["n\n", "\n", "yesterday\n", "\x04"])
def test_forcing_states_the_cost_and_takes_only_yes(cli, ec2, typed, keys):
    instance = ec2.add_instance()
    volume = ec2.add_volume(on=instance)
    typed(keys)

    done = cli("detach", volume, instance, "--force", "--reason", "busy")

    assert (done.code, done.out) == (1, "")
    assert "writes can be lost" in done.err and "nothing was changed" in done.err
    assert ec2.attachment(volume, instance).state == "attached"


@pytest.mark.parametrize(("keys", "flags"), [("y\n", []), ("n\n", ["--yes"])])
def test_a_confirmed_force_frees_a_busy_volume(cli, ec2, typed, keys, flags):
    instance = ec2.add_instance()
    volume = ec2.add_volume(on=instance)
    ec2.hold(volume)
    typed(keys)

    assert cli("detach", volume, instance, "--force", "--reason", "busy", *flags).code == 0
    assert not ec2.holders(volume)


def test_allow_format_asks_first(cli, ec2, client, typed):
    instance, volume = ec2.add_instance(), ec2.add_volume(encrypted=True)
    typed("n\n")

    done = cli("allow-format", volume, instance)

    assert done.code == 1 and "lost for good" in done.err
    assert not list(client.events(volume=volume))


@pytest.mark.slow
def test_the_spinner_says_what_is_awaited_and_ctrl_c_cancels_nothing(service, ec2, client):
    instance, volume = ec2.add_instance(state="pending"), ec2.add_volume()
    screen, terminal = os.openpty()

    with running(service, "attach", volume, instance, stderr=terminal) as process:
        os.close(terminal)
        read_until(screen, "pending")
        process.send_signal(signal.SIGINT)
        read_until(screen, "the attach goes on")
        assert process.wait() == 130

    os.close(screen)
    ec2.set_state(instance, "running")
    assert client.attachment(volume, instance, wait=20).state == "attached"


@pytest.mark.slow
def test_waiting_and_following_outlast_a_restart(service, ec2, client):
    instance, volume = ec2.add_instance(state="pending"), ec2.add_volume()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    with (
        running(service, "events", "--follow", "--json", "--volume", volume, **pipes) as follower,
        running(service, "attach", volume, instance, **pipes) as waiter,
    ):
        seen = [json.loads(follower.stdout.readline())]
        eventually(lambda: "pending" in client.attachment(volume, instance).waiting_for)
        service.stop()
        ec2.set_state(instance, "running")
        service.start()

        assert waiter.wait() == 0, waiter.stderr.read()
        while seen[-1]["kind"] != "attached":
            seen.append(json.loads(follower.stdout.readline()))

    assert [each["id"] for each in seen] == [each.id for each in client.events(volume=volume)]
