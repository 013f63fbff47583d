"""Two real replicas on a real PostgreSQL, under steady load, while things are killed and frozen."""

import collections
import contextlib
import itertools
import random
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from attachsvc import Code, Error
from tests.support.ec2sim import Ec2Sim, SimServer
from tests.support.environment import eventually
from tests.support.process import ServiceProcess

pytestmark = pytest.mark.slow

CALLERS = 8
PATIENCE = 60  # only keeps a failure from hanging


@pytest.fixture
def ec2():
    sim = Ec2Sim(attach_seconds=(0.05, 0.3), detach_seconds=(0.05, 0.3))
    sim.lag_reads(0.2)
    return sim


@pytest.fixture
def database(postgres):
    return postgres.start().new_database()


@pytest.fixture
def unstarted(ec2, database, tmp_path):
    # No sweep comes to the rescue: only the replicas' own messages can keep their caches right.
    settings = {"database": database, "reconcile_interval": 600, "settle_time": 0.4}
    with SimServer(ec2, write=0.1) as server, contextlib.ExitStack() as stack:
        yield [stack.push(ServiceProcess(server.url, tmp_path, **settings)) for _ in range(2)]


@pytest.fixture
def replicas(unstarted):
    """The leader, then the follower."""
    return start_together(unstarted)


def start_together(replicas):
    for each in replicas:
        each.launch()
    eventually(lambda: all(each.is_ready() for each in replicas), within=PATIENCE)
    eventually(lambda: sum(map(ServiceProcess.leads, replicas)) == 1)
    return sorted(replicas, key=ServiceProcess.leads, reverse=True)


def connect(database):
    import psycopg

    return psycopg.connect(database, autocommit=True)


class Load:
    """Callers that each move one volume between two instances, and check every answer against EC2.

    A request that was accepted is never sent again, so one that is lost fails the test. Leaving
    the `with` block checks EC2's whole history, and the mappings of the replicas still running.
    """

    def __init__(self, ec2, replicas):
        self.ec2, self.replicas = ec2, replicas
        self.avoided = None
        self.instances = [ec2.add_instance() for _ in range(2)]
        self.answers = {ec2.add_volume(): [] for _ in range(CALLERS)}
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(CALLERS)

    def __enter__(self):
        self._callers = [
            self._threads.submit(self._call, *each) for each in enumerate(self.answers)
        ]
        return self

    def __exit__(self, failure, *_):
        self._stopping.set()
        self._threads.shutdown(wait=failure is None)
        if failure is None:
            self._raise_callers_failures()
            self._check_history()
            for replica in self.replicas:
                if replica.process.poll() is None:
                    self._check_mappings(replica)

    def carries_on(self, callers=CALLERS):
        """Wait until that many callers have finished what they were at, and one request more."""
        before = {volume: len(answers) for volume, answers in self.answers.items()}

        def enough():
            self._raise_callers_failures()
            return sum(len(self.answers[k]) >= n + 2 for k, n in before.items()) >= callers

        eventually(enough, within=PATIENCE)

    def _raise_callers_failures(self):
        for each in self._callers:
            if each.done():
                each.result()

    def _call(self, number, volume):
        chance = random.Random(number)

        def choose():
            return chance.choice([r for r in self.replicas if r is not self.avoided]).client

        for verb in itertools.cycle(("attach", "detach")):
            if self._stopping.is_set():
                return
            instance = chance.choice(self.instances) if verb == "attach" else self._holder(volume)
            answer = self._finish(choose, verb, volume, instance, wait=chance.choice((0, 1)))
            truth = self.ec2.attachment(volume, instance)
            assert answer.state == f"{verb}ed", answer
            expected = ("attached", answer.device) if verb == "attach" else None
            assert (truth and (truth.state, truth.device)) == expected, answer
            self.answers[volume].append((verb, instance))

    def _holder(self, volume):
        return self.answers[volume][-1][1]

    def _finish(self, choose, verb, volume, instance, wait):
        answer, deadline = None, time.monotonic() + PATIENCE
        while not (answer and answer.finished):
            assert time.monotonic() < deadline, f"{verb} {volume} never ended: {answer}"
            try:
                if answer is None:
                    answer = getattr(choose(), verb)(volume, instance, wait=wait)
                else:
                    answer = choose().attachment(volume, instance, wait=1)
            except Error as error:
                if error.code != Code.UNAVAILABLE:
                    raise
                time.sleep(0.1)
        return answer

    def _check_history(self):
        happened = collections.defaultdict(list)
        for each in self.ec2.transitions:
            happened[each.volume].append((each.kind, each.instance))
        assert {volume: happened[volume] for volume in self.answers} == self.answers
        assert self.ec2.count("AttachVolume", "InvalidParameterValue") == 0, "a letter was taken"
        assert self.ec2.violations == []

    def _check_mappings(self, replica):
        truth = {
            (instance, device, volume, "attached")
            for instance in self.instances
            for device, volume in self.ec2.data_volumes(instance).items()
        }
        eventually(lambda: self._listed(replica) == truth)

    def _listed(self, replica):
        return {
            (each.instance_id, each.device, each.volume_id, each.state)
            for instance in self.instances
            for each in replica.client.mapping(instance).devices
            if each.volume_id in self.answers
        }


def signal_during_next(action, ec2, replica, how):
    """Send the signal while EC2 is carrying out a call, before its reply can be recorded."""
    sent = threading.Event()

    def strike(call):
        if call.action == action and call.took_effect:
            ec2.on_call = None
            replica.process.send_signal(how)
            sent.set()

    ec2.on_call = strike
    assert sent.wait(PATIENCE)


def test_either_replica_can_be_killed(ec2, replicas):
    leader, follower = replicas
    with Load(ec2, replicas) as load:
        load.carries_on()

        follower.kill()
        load.carries_on()
        follower.start()
        assert (leader.leads(), follower.leads()) == (True, False)

        signal_during_next("AttachVolume", ec2, leader, signal.SIGKILL)
        load.carries_on()
        assert follower.leads()


def test_a_leader_frozen_past_its_lease_wakes_as_a_follower(ec2, replicas):
    leader, follower = replicas
    with Load(ec2, replicas) as load:
        load.carries_on()

        signal_during_next("DetachVolume", ec2, leader, signal.SIGSTOP)
        load.avoided = leader
        eventually(follower.leads)
        load.carries_on(callers=1)  # the others may be waiting on the frozen replica

        leader.process.send_signal(signal.SIGCONT)
        load.avoided = None
        load.carries_on()
        assert (leader.leads(), follower.leads()) == (False, True)


def test_without_the_database_reads_are_stale_and_writes_wait_for_its_return(
    ec2, postgres, replicas
):
    quiet, volume, refused = ec2.add_instance(), ec2.add_volume(), ec2.add_volume()
    replicas[0].client.attach(volume, quiet)
    before = replicas[0].client.mapping(quiet).devices
    eventually(lambda: replicas[1].client.mapping(quiet).devices == before)

    def check_without_database(replica):
        eventually(lambda: replica.client.mapping(quiet).stale)
        assert replica.client.mapping(quiet).devices == before
        with httpx2.Client(base_url=replica.url, verify=False, timeout=PATIENCE) as http:
            assert (http.get("/healthz").status_code, http.get("/readyz").status_code) == (200, 503)
            assert "\nattachsvc_database_up 0" in http.get("/metrics").text
            for method, each in (("PUT", refused), ("DELETE", volume)):
                reply = http.request(method, f"/v1/instances/{quiet}/attachments/{each}")
                assert (reply.status_code, reply.json()["code"]) == (503, "unavailable")
                assert "Retry-After" in reply.headers

    with Load(ec2, replicas) as load:
        load.carries_on()

        for outage in (postgres.stopped, postgres.frozen):
            with outage():
                for replica in replicas:
                    check_without_database(replica)
            load.carries_on()
            eventually(lambda: not any(each.client.mapping(quiet).stale for each in replicas))
            eventually(lambda: all(each.is_ready() for each in replicas))
            eventually(lambda: sum(map(ServiceProcess.leads, replicas)) == 1)

    assert list(ec2.data_volumes(quiet).values()) == [volume]


# The first to change the schema dawdles, so that the other is sure to arrive in the meantime.
WATCH_MIGRATIONS = """
CREATE SEQUENCE statements;
CREATE FUNCTION watch() RETURNS event_trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE LOG 'schema changed by %', pg_backend_pid();
    PERFORM pg_sleep(1) WHERE nextval('statements') = 1;
END $$;
CREATE EVENT TRIGGER watch ON ddl_command_start EXECUTE FUNCTION watch();
"""
ENDLESS_LEASE = """
CREATE FUNCTION extend() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.expires_at > extract(epoch FROM clock_timestamp()) THEN NEW.expires_at = 1e12; END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER extend BEFORE UPDATE ON lease FOR EACH ROW EXECUTE FUNCTION extend();
UPDATE lease SET id = id;
"""


def test_replicas_that_start_together_migrate_once_and_a_clean_stop_hands_over(
    ec2, postgres, database, unstarted
):
    with connect(database) as connection:
        connection.execute(WATCH_MIGRATIONS)

    leader, follower = start_together(unstarted)
    assert len(set(re.findall(r"schema changed by (\d+)", postgres.log.read_text()))) == 1

    with Load(ec2, unstarted) as load:
        load.carries_on()
        with connect(database) as connection:
            # From now on the lease never runs out, so only giving it up can pass it on.
            connection.execute(ENDLESS_LEASE)
        assert leader.stop() == 0
        eventually(follower.leads)
        load.carries_on()
