"""A duration is read as people type it, or refused if it could mean two things."""

import pytest

from attachsvc.common.errors import SetupError
from attachsvc.settings import Settings, load_settings
from attachsvc.settings.durations import parse_duration, parse_lifetime

DAY = 86400
PLAIN = {
    "500ms": 0.5,
    "90s": 90,
    "90 sec": 90,
    "6min": 360,
    "6m": 360,
    "6 Minutes": 360,
    "1.5h": 5400,
    "12H": 43200,
    " 30d ": 30 * DAY,
    "7D": 7 * DAY,
    "7\u00a0days": 7 * DAY,
    "2w": 14 * DAY,
}


@pytest.mark.parametrize("parse", [parse_duration, parse_lifetime])
def test_plain_spellings_are_read(parse):
    assert {text: parse(text) for text in PLAIN} == PLAIN


def test_where_nothing_is_deleted_a_number_is_seconds():
    assert [parse_duration(each) for each in (90, "90")] == [90, 90]


@pytest.mark.parametrize("parse", [parse_duration, parse_lifetime])
@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("6M", "write 6min or 180d"),
        ("6 M", "write 6min or 180d"),
        ("6mo", "such as 180d"),
        ("6 Months", "such as 180d"),
        ("2y", "such as 730d"),
        ("1,5h", "such as 90s"),
        ("1:30", "such as 90s"),
        ("P6M", "such as 90s"),
    ],
)
def test_a_doubtful_spelling_is_refused_with_the_fix(parse, text, fix):
    with pytest.raises(ValueError, match=fix):
        parse(text)


@pytest.mark.parametrize(
    ("value", "cause"), [("30", "needs a unit"), ("365", "needs a unit"), ("6M", "6min or 180d")]
)
def test_history_is_not_dropped_after_seconds_that_were_meant_as_days(monkeypatch, value, cause):
    monkeypatch.setenv("ATTACHSVC_EVENT_RETENTION", value)

    with pytest.raises(SetupError, match=f"ATTACHSVC_EVENT_RETENTION: .*{cause}"):
        load_settings(Settings, {})


def test_history_may_be_kept_for_ten_years():
    assert load_settings(Settings, {"event_retention": "3650d"}).event_retention == 3650 * DAY


@pytest.mark.parametrize("value", [604800, 604800.0, "604800", "7d"])
def test_a_retention_in_seconds_that_cannot_be_days_is_read(value):
    assert load_settings(Settings, {"event_retention": value}).event_retention == 7 * DAY
