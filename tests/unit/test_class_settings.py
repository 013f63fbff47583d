"""A mistake in a class stops the start, and names the key."""

import pytest

from attachsvc.cli import main
from attachsvc.common.errors import SetupError
from attachsvc.settings import Settings, load_settings

LEAST = {"size": '"10GiB"', "max_volumes": "4"}


@pytest.fixture
def config(tmp_path):
    def config(**keys):
        lines = [f"{key} = {value}" for key, value in (LEAST | keys).items() if value]
        (path := tmp_path / "service.toml").write_text("\n".join(["[classes.db]", *lines]))
        return path

    return config


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("size", None, "required|missing"),
        ("size", '"100GB"', "write 100GiB"),
        ("size", '"1.5GiB"', "whole number"),
        ("size", "true", "not a size"),
        ("max_volumes", None, "required|missing"),
        ("max_volumes", "0", "1"),
        ("count", '"3"', "without quotes"),
        ("count", "-1", "0"),
        ("count", "true", "integer"),
        ("max_volume", "4", "did you mean max_volumes"),
        ("groups", '"db"', "list"),
        ("type", '"gp 3"', "not the name of a type"),
        ("type", '"io2a"', "needs iops"),
        ("type", '"io2"', "needs iops"),
        ("encrypted", '"no"', "bool|true"),
        ("tags", '{ "attachsvc:job" = "x" }', "reserved"),
        ("tags", '{ "attachsvc:group" = "x" }', "use groups"),
        ("snapshot", '"latest"', "snap-"),
        ("initialization_rate", "50", "100"),
        ("max_size", '"5GiB"', "less than size"),
        ("grow_at", "85", "needs a max_size"),
        ("grow_at", "0.85", "integer|whole"),
        ("delete_after_idle", "3", "needs a unit"),
        ("delete_replaced_after", '"7"', "needs a unit"),
        ("delete_replaced_after", '"6M"', "minutes or months; write 6min or 180d"),
        ("delete_after_idle", '"6mo"', "write days, such as 180d"),
        ("delete_after_idle", '"1y"', "write days, such as 365d"),
        ("delete_after_idle", "00:30:00", "needs a unit"),
        ("size", '"100M"', "not a size"),
        ("size", '"1.000"', "not a size"),
        ("size", '"1,000GiB"', "not a size"),
        ("size", "107374182400", "not a size"),
    ],
)
def test_a_mistake_names_the_class_and_the_key(config, key, value, cause):
    path = config(**{key: value})

    with pytest.raises(SetupError, match=cause) as raised:
        load_settings(Settings, {}, path)

    message = str(raised.value).replace(str(path), "")
    assert "classes.db" in message and key in message


def test_the_service_does_not_start_on_one(config, tmp_path, capsys):
    database = tmp_path / "state.db"

    with pytest.raises(SystemExit) as ending:
        main(["serve", f"--config={config(grow_att='85')}", f"--database=sqlite:///{database}"])

    assert ending.value.code == 2 and "did you mean grow_at" in capsys.readouterr().err
    assert not database.exists()


@pytest.mark.parametrize("size", ["1024", '"1024"', '"1TiB"', '"1 tib"', '"1024G"'])
def test_a_size_is_taken_as_people_type_it(config, size):
    assert load_settings(Settings, {}, config(size=size)).classes["db"].size == 1024
