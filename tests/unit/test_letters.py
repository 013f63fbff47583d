from string import ascii_lowercase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attachsvc import Error
from attachsvc.common.letters import EC2_DEVICE_TIERS, DeviceNames, LetterHistory, letter_of

NAMES = [name for tier in EC2_DEVICE_TIERS for name in tier]
EC2 = DeviceNames()
letters = st.sampled_from([name.removeprefix("/dev/xvd") for name in NAMES])


@st.composite
def spellings(draw, letter, partitions=("",)):
    parts = (("", "/dev/", "dev/"), ("sd", "xvd"), (letter,), partitions)
    name = "".join(draw(st.sampled_from(each)) for each in parts)
    name = draw(st.sampled_from((name, name.upper(), letter)))
    return draw(st.sampled_from(("", " "))) + name + draw(st.sampled_from(("", "\n")))


@given(st.data(), letters)
@pytest.mark.slow
def test_every_spelling_has_the_same_letter(data, letter):
    assert letter_of(data.draw(spellings(letter, ("", "1", "15")))) == letter


@given(st.data(), letters, st.booleans())
@pytest.mark.slow
def test_what_goes_to_ec2_is_legal_and_keeps_its_letter(data, letter, windows):
    sent = EC2.spell(EC2.check(data.draw(spellings(letter))), windows=windows)

    legal = {f"xvd{letter}"} if windows else {f"/dev/xvd{letter}", f"/dev/sd{letter[0]}"}
    assert sent in legal and letter_of(sent) == letter


@given(st.text() | st.from_regex(r"/?dev/(sd|xvd|nvme)?\w{0,4}", fullmatch=True))
@pytest.mark.slow
def test_any_text_has_a_letter_or_none(text):
    letter = letter_of(text)

    assert letter is None or (len(letter) <= 2 and set(letter) <= set(ascii_lowercase))
    assert letter is None or letter_of(letter) == letter


@pytest.mark.parametrize(
    ("name", "sent"),
    [("f", "/dev/xvdf"), ("sdf", "/dev/sdf"), ("/dev/sdf", "/dev/sdf"), ("sdba", "/dev/xvdba")],
)
def test_a_callers_name_is_completed(name, sent):
    assert EC2.spell(EC2.check(name), windows=False) == sent


@pytest.mark.parametrize(
    "name", ["", "/dev/nvme1n1", "/dev/sdf1", "xvddy", "/dev/vdb", "sd\u212a", "../sdf", "f\0"]
)
def test_an_illegal_name_is_refused(name):
    with pytest.raises(Error, match="not a usable device name"):
        EC2.check(name)


@given(st.sets(letters), st.lists(letters), st.sets(letters))
@pytest.mark.slow
def test_the_choice_is_free_and_quarantined_only_as_a_last_resort(taken, used, quarantined):
    history = LetterHistory()
    for letter in used:
        history = history.touched(letter)
    for letter in quarantined:
        history = history.quarantined(letter, "", 0)
    free = set(map(letter_of, NAMES)) - taken

    assert letter_of(EC2.choose(history, taken) or "") in (free - quarantined or free or {None})


def test_letters_are_reused_least_recently_first_and_within_the_safest_tier():
    history, chosen = LetterHistory(), []
    for _ in range(104):
        chosen.append(letter_of(EC2.choose(history, ())))
        history = history.touched(chosen[-1])

    assert chosen == [first + second for first in "ab" for second in ascii_lowercase] * 2


def test_a_quarantined_letter_is_used_when_no_other_is_left():
    names, history = DeviceNames(["/dev/vdb", "/dev/vdc"]), LetterHistory().quarantined("b", "", 0)

    assert [names.choose(history, taken) for taken in ("", "c", "bc")] == [
        "/dev/vdc",
        "/dev/vdb",
        None,
    ]
