"""Backup, restore, the move to PostgreSQL, and what happens when there is no backup."""

import contextlib
import sqlite3
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from attachsvc import Client, Code, Error
from tests.support.environment import eventually, sealed_environment
from tests.support.process import run_here
from tests.support.service_thread import ServiceThread

pytestmark = pytest.mark.usefixtures("quick_polling")


def on(database, *arguments):
    url = database if "://" in str(database) else f"sqlite:///{database}"
    return run_here(*arguments, env=sealed_environment(database=url))


def refusal(call, *arguments):
    with pytest.raises(Error) as raised:
        call(*arguments)
    return raised.value.code


@contextlib.contextmanager
def steady_writes(client, instance):
    done = threading.Event()

    def write():
        while not done.wait(0.005):
            client.report(instance, [])

    with ThreadPoolExecutor() as threads:
        writing = threads.submit(write)
        try:
            eventually(lambda: client.get_report(instance).revision)
            yield
        finally:
            done.set()
        writing.result()


@pytest.fixture(params=["sqlite", "postgresql"])
def empty(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/new/state.db"
    return request.getfixturevalue("postgres").start().new_database()


@pytest.mark.slow
def test_a_live_backup_is_restored_whole_and_paused(ec2, endpoint, tmp_path, empty):
    instance, busy = ec2.add_instance(), ec2.add_instance()
    mounted, later, copy = ec2.add_volume(), ec2.add_volume(), tmp_path / "copy 100%?.db"
    with ServiceThread(endpoint, tmp_path, auth="on") as old:
        token = old.run_here("token", "create", "--role", "admin")
        with Client(old.url, token=token) as client:
            attached = client.attach(mounted, instance)
            client.report(instance, [mounted], filesystems=[mounted])
            history = list(client.events())
            with steady_writes(client, busy):
                old.run_here("backup", copy)
            client.attach(later, instance)
    assert copy.stat().st_mode & 0o777 == 0o600
    before = copy.read_bytes()

    assert on(empty, "restore", copy).returncode == 0

    assert copy.read_bytes() == before
    with (
        ServiceThread(endpoint, tmp_path, auth="on", database=empty) as new,
        Client(new.url, token=token) as client,
    ):
        assert client.status().pause.paused
        assert client.attachment(mounted, instance) == attached
        assert refusal(client.detach, mounted, instance) == Code.VOLUME_MOUNTED
        assert refusal(client.grant_format, mounted, instance, uuid.uuid4()) == Code.FORMAT_REFUSED
        client.resume()
        assert later in [each.volume_id for each in client.mapping(instance, fresh=True).devices]
        assert client.detach(later, instance).state == "detached"
        assert list(client.events())[: len(history)] == history
        assert next(client.events(newest_first=True)).volume_id == later


@pytest.mark.slow
def test_a_detach_that_was_open_in_the_backup_spares_a_later_attachment(ec2, endpoint, tmp_path):
    instance, volume, copy = ec2.add_instance(), ec2.add_volume(), tmp_path / "copy.db"
    with ServiceThread(endpoint, tmp_path, settle_time=0.3) as old:
        old.client.attach(volume, instance)
        old.client.pause()
        old.client.detach(volume, instance, wait=0)
        old.run_here("backup", copy)
        old.client.resume()
        assert old.client.attach(volume, instance).state == "attached"
    restored = f"sqlite:///{tmp_path}/restored.db"
    assert on(restored, "restore", copy).returncode == 0

    with ServiceThread(endpoint, tmp_path, settle_time=0.3, database=restored) as new:
        new.client.resume()
        assert new.client.attachment(volume, instance, wait=60).finished

    assert ec2.holders(volume) == [instance]
    assert ec2.count("DetachVolume") == 1


def test_a_lost_database_detaches_and_formats_nothing(ec2, endpoint, tmp_path):
    instance = ec2.add_instance(tags={"fleet": "db"})
    with ServiceThread(endpoint, tmp_path, instance_tags="fleet=db") as service:
        client, volume = service.client, ec2.add_volume(encrypted=True, new=True)
        device = client.attach(volume, instance).device
        client.grant_format(volume, instance, uuid.uuid4())
        client.report(instance, [volume], filesystems=[volume])
        service.stop()
        for each in tmp_path.glob("state.db*"):
            each.unlink()

        service.start()
        [mapping] = eventually(lambda: list(client.instances()))
        found = {each.volume_id: (each.device, each.managed) for each in mapping.devices}
        assert found[volume] == (device, False)

        # What an agent does next, and what it would ask if the filesystem were damaged as well.
        assert client.report(instance, [volume]).mountable == [volume]
        assert client.attach(volume, instance).device == device
        assert refusal(client.grant_format, volume, instance, uuid.uuid4()) == Code.FORMAT_REFUSED

    assert (ec2.count("AttachVolume"), ec2.count("DetachVolume")) == (1, 0)


@pytest.fixture
def state(tmp_path):
    assert on(tmp_path / "state.db", "token", "create", "--role", "admin").returncode == 0
    return tmp_path / "state.db"


def test_backup_overwrites_nothing_and_leaves_no_partial_file(state, tmp_path):
    (tmp_path / "precious").write_text("keep")
    (tmp_path / "junk.db").write_text("junk" * 1000)
    before = sorted(tmp_path.iterdir())

    for database, target, cause in [
        (state, "precious", "exists already"),
        (state, "state.db", "exists already"),
        (state, "no/such/copy.db", "No such file or directory"),
        (tmp_path / "typo.db", "copy.db", "there is no database at"),
        (tmp_path / "junk.db", "copy.db", "it is corrupt"),
    ]:
        done = on(database, "backup", tmp_path / target)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr

    assert [each for each in sorted(tmp_path.iterdir()) if "state.db-" not in each.name] == before
    assert (tmp_path / "precious").read_text() == "keep"


def test_backup_of_postgresql_points_to_pg_dump(postgres, tmp_path):
    assert "use pg_dump" in on(postgres.url(), "backup", tmp_path / "copy.db").stderr


@pytest.mark.slow
def test_restore_refuses_a_database_that_holds_anything(state, empty):
    assert on(empty, "token", "create", "--role", "viewer", "--name", "theirs").returncode == 0

    done = on(empty, "restore", state)

    assert (done.returncode, "is not empty" in done.stderr) == (2, True)
    assert [line.split()[1] for line in on(empty, "token", "list").stdout.splitlines()[1:]] == [
        "theirs"
    ]


def test_restore_names_what_is_wrong_with_the_file_and_creates_nothing(state, tmp_path):
    (tmp_path / "cut").write_bytes(state.read_bytes()[:10_000])
    (tmp_path / "blank").touch()
    with contextlib.closing(sqlite3.connect(state)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")

    for name, cause in [
        ("missing", "there is no database at"),
        ("cut", "it is corrupt"),
        ("blank", "is not a database of attachsvc's"),
        ("state.db", "is from a newer release"),
    ]:
        done = on(tmp_path / "new.db", "restore", tmp_path / name)
        assert done.returncode == 2
        assert cause in done.stderr
        assert str(tmp_path / name) in done.stderr

    assert not (tmp_path / "new.db").exists()
