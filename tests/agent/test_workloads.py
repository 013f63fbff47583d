"""Workload files as people save them, and the mistakes that they make."""

import os
import sys

import pytest

from attachsvc.agent.folders import Folders
from attachsvc.agent.model.wanted import WantedMount
from attachsvc.agent.sources.workload_folder import MAX_MOUNTS, read_wanted

VOLUME = "vol-0123456789abcdef0"
PLAIN = f'[[mount]]\nvolume = "{VOLUME}"\npath = "/srv/db"\n'
TAGGED = '[[mount]]\ntags = { role = "pg-primary", env = "prod" }\npath = "/srv/db"\n'


@pytest.fixture
def folders(tmp_path):
    (tmp_path / "workloads").mkdir()
    return Folders(tmp_path / "workloads", tmp_path / "state", tmp_path, tmp_path, tmp_path / "run")


@pytest.fixture
def read(folders):
    def read(**files):
        for name, text in files.items():
            data = text if isinstance(text, bytes) else text.encode()
            (folders.workloads / f"{name}.toml").write_bytes(data)
        return read_wanted(folders)

    return read


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.rstrip(),
        PLAIN.replace(VOLUME, VOLUME.upper()),
        PLAIN.replace(VOLUME, f" {VOLUME} "),
        PLAIN.replace(VOLUME, f"aws://us-east-1a/{VOLUME}"),
        PLAIN.replace(VOLUME, f"arn:aws:ec2:us-east-1:123456789012:volume/{VOLUME}"),
        PLAIN.replace("/srv/db", "/srv//db/"),
        PLAIN + 'subpath = "./"\nformat = "Never"\noptions = "defaults"\npool = false\n',
    ],
)
def test_each_way_of_saving_a_file_means_the_same(read, text):
    wanted = read(db=text)

    assert (wanted.mounts, wanted.mistakes) == ((WantedMount("db", "/srv/db", VOLUME),), ())


def test_every_key_is_read(read):
    keys = 'subpath = "a/b/"\nfilesystem = "XFS"\nformat = "if-blank"\nread_only = true\n'
    keys += """takeover = true\noptions = ["noatime, nodev", 'context="a:b:c0,c1"', "discard"]"""

    assert read(db=PLAIN + keys).mounts == (
        WantedMount(
            "db",
            "/srv/db",
            VOLUME,
            subpath="a/b",
            filesystem="xfs",
            may_format=True,
            takeover=True,
            flags=frozenset({"ro", "noatime", "nodev"}),
            options=('context="a:b:c0,c1"', "discard"),
        ),
    )


@pytest.mark.parametrize(
    ("pasted", "flags", "options"),
    [
        ("defaults,nofail,x-systemd.device-timeout=5s,comment=cloudconfig", "relatime", ""),
        ("rw,noatime,_netdev,noauto,discard,X-mount.mkdir", "noatime", "discard"),
        ("ro,nouser,errors=remount-ro", "ro relatime", "errors=remount-ro"),
        ("user,exec", "nosuid nodev relatime", ""),
        ("ro,noatime,rw,atime", "relatime", ""),
    ],
)
def test_options_mean_what_they_do_in_fstab(read, pasted, flags, options):
    (mount,) = read(db=f'{PLAIN}options = "{pasted}"').mounts

    assert (mount.flags, list(mount.options)) == (set(flags.split()), options.split())


def test_the_owner_the_mode_the_partition_and_fsck_are_read(read):
    (mount,) = read(db=PLAIN + 'owner = 999\nmode = "2750"\npartition = 2\nfsck = true').mounts

    assert (mount.owner, mount.mode, mount.partition, mount.fsck) == ("999", 0o2750, 2, True)


def test_dots_in_comments_and_text_do_not_count_as_parts_of_a_key(read):
    dots = "a." * 40

    assert read(db=f"# it's {dots}\n{PLAIN}subpath = '''{dots}''' # {dots}").mistakes == ()


@pytest.mark.parametrize("key", ["partition = 1", 'owner = "b"', 'mode = "0700"'])
def test_two_workloads_must_agree_about_one_directory(read, key):
    first = PLAIN + 'owner = "a"\nmode = "0755"'

    wanted = read(a=first, b=PLAIN.replace("/srv/db", "/srv/b") + key)

    assert wanted.mounts == () and f"{key.split()[0]}: b.toml says" in wanted.mistakes[0].detail


def test_what_editors_leave_beside_a_file_is_ignored(folders, read):
    for name in ("db.toml~", "#db.toml#", ".db.toml.swp", "._db.toml", "db.toml.rpmnew", "4913"):
        (folders.workloads / name).write_text(PLAIN)
    (folders.workloads / ".#db.toml").symlink_to("someone@host.1234")

    wanted = read(db=PLAIN)

    assert (len(wanted.mounts), wanted.mistakes) == (1, ())


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (PLAIN + "readonly = true", "mount 1: unknown key 'readonly'; did you mean read_only?"),
        (PLAIN + PLAIN + "size = 1", "mount 2: unknown key 'size'"),
        (PLAIN.replace("[[mount]]", "[[mounts]]"), "did you mean mount?"),
        (PLAIN.replace("[[mount]]", "[mount]"), "two brackets"),
        (PLAIN.replace("[[mount]]", ""), "it belongs below [[mount]]"),
        ("", "to release its mounts, remove the file"),
        ("[[mount", "not valid TOML"),
        (PLAIN.replace("path ", "path\xa0"), "line 3 holds a no-break space"),
        (PLAIN.replace('"', "\u201c", 1), "line 2 holds a left double quotation mark"),
        ("a = " + "[" * 5000, "not valid TOML"),
        (PLAIN + "subpath = 0x" + "f" * 4000, "subpath: the value is far too large"),
        (PLAIN + "subpath" + ".a" * 1500 + " = 1", "a key of more than 16 dotted parts"),
        (PLAIN + "[a" + '."b"' * 20 + "]", "a key of more than 16 dotted parts"),
        ("".join(f"[t{each}.a.a]\n" for each in range(20_000)), "far more keys and values"),
        (PLAIN + 'owner = "a b"', 'owner: expected a user such as "postgres"'),
        (PLAIN + 'owner = "4294967295"', "owner: expected a user"),
        (PLAIN + "mode = 700", 'mode: expected octal digits in quotes, such as "0700"'),
        (PLAIN + 'mode = "0800"', "mode: expected octal digits"),
        (PLAIN + "partition = 0", "partition: expected the partition's number"),
        (PLAIN + 'partition = 1\nformat = "if-blank"', "a partition is never formatted"),
        (PLAIN + 'options = "defaults,nofail 0 2"', "give only fstab's fourth column"),
        (b"\xff\x00\xfe", "not UTF-8"),
        ("#" * 2**21, "larger than 1 MiB"),
        (PLAIN.replace('path = "/srv/db"', ""), "path is missing"),
        (PLAIN.replace("/srv/db", "srv/db"), "path: 'srv/db' is not an absolute path"),
        (PLAIN.replace("/srv/db", "/"), "path: '/' is not an absolute path below /"),
        (PLAIN.replace("/srv/db", "/srv/../etc"), "path: '/srv/../etc' holds '..'"),
        (PLAIN.replace("/srv/db", "/srv/db "), "path: '/srv/db ' begins or ends with a space"),
        (PLAIN.replace("/srv/db", "/srv/\\u0000"), "holds a control character"),
        (PLAIN.replace(VOLUME, "i-0123456789abcdef0"), "volume: 'i-0123456789abcdef0' is not a"),
        (PLAIN.replace(f'"{VOLUME}"', "7"), "volume: expected text"),
        (PLAIN + 'tags = { a = "b" }', "either volume or tags"),
        (PLAIN + "pool = true", "pool goes with tags"),
        (PLAIN + 'subpath = "../x"', "subpath: '../x' holds '..'"),
        (PLAIN + 'subpath = "/x"', "subpath: '/x' starts with /"),
        (PLAIN + 'filesystem = "btrfs"', 'filesystem: expected "ext4", "xfs", "ext3" or "ext2"'),
        (PLAIN + "format = true", 'format: expected "never" or "if-blank"'),
        (PLAIN + 'read_only = "false"', "read_only: expected true or false"),
        (PLAIN + 'options = ["rw"]\nread_only = true', "read_only contradicts"),
        (PLAIN + 'options = ["noatime,bind"]', "options: 'bind'"),
        (PLAIN + 'options = ["X-mount.subdir=a"]', "options: 'X-mount.subdir=a'"),
        (PLAIN + 'options = ["noatime", "relatime"]', "noatime and relatime exclude each other"),
        ('[[mount]]\npath = "/a"\ntags = {}', "tags: expected 1 to 50"),
        ('[[mount]]\npath = "/a"\ntags = { shard = 1 }', "tags: expected text in quotes"),
        ('[[mount]]\npath = "/a"\ntags = { a.b = "c" }', "put quotes around the key"),
        (PLAIN + PLAIN, "path: '/srv/db' is also a path in db.toml"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_a_mistake_names_the_file_and_the_key_and_spares_other_files(read, text, named):
    wanted = read(db=text, other=PLAIN.replace("/srv/db", "/srv/other"))

    (mistake,) = wanted.mistakes
    assert mistake.workload == "db" and "db.toml" in mistake.detail and named in mistake.detail
    assert [mount.workload for mount in wanted.mounts] == ["other"]


def test_a_file_that_is_not_toml_still_shows_which_volumes_it_names(read):
    (mistake,) = read(db=PLAIN.replace('"', "")).mistakes

    assert mistake.garbled and VOLUME in mistake.text


@pytest.mark.parametrize("second", ["/srv/db/", "/srv//db"])
def test_two_workloads_on_one_path_name_each_other(read, second):
    near = PLAIN.replace("/srv/db", "/srv-db")
    wanted = read(a=PLAIN, b=PLAIN.replace("/srv/db", second), near=near)

    a, b = wanted.mistakes
    assert "a.toml: path:" in a.detail and a.detail.endswith("b.toml")
    assert "b.toml: path:" in b.detail and b.detail.endswith("a.toml")
    assert [mount.workload for mount in wanted.mounts] == ["near"]


def test_a_path_is_taken_as_the_kernel_will_spell_it(read, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")

    (mount,) = read(db=PLAIN.replace("/srv/db", f"{tmp_path}/link/db")).mounts

    assert mount.path == f"{tmp_path}/real/db"


@pytest.mark.parametrize("key", ["path", "subpath", "options"])
def test_a_name_that_the_locale_would_spell_otherwise_is_refused(read, monkeypatch, key):
    monkeypatch.setattr(sys, "getfilesystemencoding", lambda: "ascii")
    text = PLAIN.replace("/db", "/données") if key == "path" else f'{PLAIN}{key} = "données"'

    (mistake,) = read(db=text).mistakes

    assert f"{key}: " in mistake.detail and "needs a UTF-8 locale" in mistake.detail


def test_a_path_in_the_state_folder_is_refused(read, folders):
    (mistake,) = read(db=PLAIN.replace("/srv/db", f"{folders.state}/volumes/x")).mistakes

    assert "overlaps the state folder" in mistake.detail


def test_one_volume_cannot_have_two_filesystems(read):
    other = PLAIN.replace("/srv/db", "/srv/b") + 'filesystem = "ext4"'

    wanted = read(a=PLAIN + 'filesystem = "xfs"', b=other)

    assert wanted.mounts == () and "filesystem: b.toml says ext4" in wanted.mistakes[0].detail


def test_a_pipe_a_folder_and_a_dangling_link_are_mistakes_not_absences(read, folders):
    os.mkfifo(folders.workloads / "pipe.toml")
    (folders.workloads / "folder.toml").mkdir()
    (folders.workloads / "link.toml").symlink_to("nowhere")

    assert [mistake.workload for mistake in read().mistakes] == ["folder", "link", "pipe"]


def test_a_missing_or_overfull_folder_is_not_an_empty_wish_list(read, folders):
    assert read().mistakes == ()
    folders.workloads.rmdir()
    assert [mistake.workload for mistake in read().mistakes] == [None]

    folders.workloads.mkdir()
    many = "".join(PLAIN.replace("/db", f"/{each}") for each in range(MAX_MOUNTS + 1))
    assert [mistake.workload for mistake in read(db=many).mistakes] == [None]


def test_claim_names_never_change_and_only_a_pool_gives_each_path_its_own(read):
    reordered = '[[mount]]\ntags = { env = "prod", role = "pg-primary" }\npath = "/srv/b"\n'
    pooled = [TAGGED.replace("/srv/db", f"/srv/{each}") + "pool = true" for each in "cd"]

    a, b, c, d = read(a=TAGGED, b=reordered, c=pooled[0], d=pooled[1]).mounts

    assert a.claim == b.claim and c.claim.name != d.claim.name
    assert (a.claim.name, c.claim.name) == (
        "tags-feff17bc4bbd38ea932b",
        "pool-339340df1f93501f8f8b",
    )
