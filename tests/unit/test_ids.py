import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attachsvc import Error
from attachsvc.common.ids import parse_instance_id, parse_volume_id

KINDS = [("vol", "volume", parse_volume_id), ("i", "instance", parse_instance_id)]
WRAPPINGS = ["", "aws://us-east-1a/", "aws:///", "arn:aws-cn:ec2:cn-north-1:123456789012:{}/"]
digits = st.from_regex(r"[0-9a-f]{8}|[0-9a-f]{17}", fullmatch=True)
spaces = st.text(" \t\r\n\xa0", max_size=2)


@given(st.sampled_from(KINDS), st.sampled_from(WRAPPINGS), digits, spaces, st.booleans())
def test_an_id_is_taken_as_it_is_pasted(kind, wrapping, digits, space, upper):
    prefix, noun, parse = kind
    text = f"{space}{wrapping.format(noun)}{prefix}-{digits}{space}"

    assert parse(text.upper() if upper else text) == f"{prefix}-{digits}"


@given(
    st.sampled_from(KINDS), st.text() | st.from_regex(r"(vol|i)-[\d*?a-g]{7,18}", fullmatch=True)
)
def test_nothing_but_a_plain_id_comes_out(kind, text):
    prefix, _, parse = kind
    try:
        assert re.fullmatch(rf"{prefix}-([0-9a-f]{{8}}|[0-9a-f]{{17}})", parse(text))
    except Error as error:
        assert error.code == "invalid_request" and error.detail.isprintable()


def test_swapped_arguments_are_pointed_out():
    with pytest.raises(Error, match="it is an instance id"):
        parse_volume_id("i-0123456789abcdef0")
    with pytest.raises(Error, match="it is a volume id"):
        parse_instance_id("vol-01234567")
