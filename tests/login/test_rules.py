"""The pure rules of login."""

from dataclasses import replace
from datetime import datetime

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials as BotoCredentials

from attachsvc import Error
from attachsvc.common import login as rules
from attachsvc.common.errors import SetupError

NOW = 1_800_000_000
ACCOUNT = "123456789012"
INSTANCE = "i-0123456789abcdef0"
KEYS = rules.Credentials("ASIA0123456789ABCDEF", "se/cr+et", "IQo+session/token==")
TARGET = rules.target_of("https://sts.eu-west-1.amazonaws.com", "eu-west-1", "prod")
PROOF = rules.sign(KEYS, TARGET, NOW)


@pytest.mark.parametrize(
    ("endpoint", "scope"),
    [
        ("https://sts.eu-west-1.amazonaws.com", "eu-west-1"),
        ("https://STS.eu-west-1.amazonaws.com:443/", "eu-west-1"),
        ("https://sts.amazonaws.com", "us-east-1"),
        ("https://sts.internal:80", "eu-west-1"),
        ("http://[::1]:4566", "eu-west-1"),
    ],
)
def test_the_signed_request_is_the_one_botocore_would_make(endpoint, scope):
    headers = {
        "Content-Type": "application/x-www-form-urlencoded; charset=utf-8",
        "X-Attachsvc-Audience": "prod",
    }
    theirs = AWSRequest("POST", endpoint, headers, rules.BODY)
    keys = BotoCredentials(KEYS.key_id, KEYS.secret, KEYS.session_token)
    SigV4Auth(keys, "sts", scope).add_auth(theirs)
    now = datetime.fromisoformat(theirs.headers["X-Amz-Date"]).timestamp()

    target = rules.target_of(endpoint, "eu-west-1", "prod")
    ours = rules.headers_for(rules.sign(KEYS, target, now), target)

    assert ours["authorization"] == theirs.headers["Authorization"]


@pytest.mark.parametrize(
    "endpoint",
    [
        "sts.amazonaws.com",
        "ftp://sts.internal",
        "https://user:hunter2@sts.internal",
        "https://sts.internal/path",
        "https://sts.internal/?Action=AssumeRole",
        "https://sts.internal:99999",
        "https://sts.internal:0",
        "https://[:::::]",
    ],
)
def test_an_endpoint_is_a_scheme_a_host_and_a_port(endpoint):
    with pytest.raises(SetupError, match="must look like") as caught:
        rules.host_of(endpoint)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"credential": PROOF.credential + ", SignedHeaders=host"}, "credential is not"),
        ({"credential": PROOF.credential.replace("/sts/", "/iam/")}, "credential is not"),
        ({"credential": PROOF.credential.replace("eu-west-1", "us-east-1")}, "another region"),
        ({"credential": PROOF.credential.replace("/2027", "/2026")}, "different days"),
        ({"date": PROOF.date + "\n"}, "date is not in"),
        ({"date": PROOF.date.replace("2", "\N{ARABIC-INDIC DIGIT TWO}")}, "date is not in"),
        ({"date": "20271399T000000Z"}, "not a real one"),
        ({"session_token": ""}, "session_token is not"),
        ({"session_token": "abc\r\nAccept: application/json"}, "session_token is not"),
        ({"signature": PROOF.signature[:-1]}, "signature is not"),
        ({"signature": "Z" * 64}, "signature is not"),
    ],
)
def test_each_value_has_one_form(change, cause):
    with pytest.raises(Error, match=cause) as caught:
        rules.check(replace(PROOF, **change), TARGET, NOW)
    assert caught.value.code == "unauthenticated"
    assert KEYS.key_id not in caught.value.detail


@pytest.mark.parametrize(("sign", "words"), [(1, "60 s ago"), (-1, "60 s ahead")])
def test_a_proof_is_good_for_under_a_minute_either_way(sign, words):
    rules.check(PROOF, TARGET, NOW + sign * 59.9)
    with pytest.raises(Error, match=words):
        rules.check(PROOF, TARGET, NOW + sign * 60)


@pytest.mark.parametrize(
    "arn",
    [
        f"arn:aws:sts::{ACCOUNT}:assumed-role/aws:ec2-instance/{INSTANCE}",
        f"arn:aws:iam::{ACCOUNT}:assumed-role/aws:ec2-instance/{INSTANCE}",
        f"arn:aws-us-gov:sts::{ACCOUNT}:assumed-role/aws:ec2-instance/{INSTANCE}",
        f"arn:aws:sts::{ACCOUNT}:assumed-role/db-node/{INSTANCE}",
    ],
)
def test_the_identity_role_and_listed_roles_name_an_instance(arn):
    assert rules.instance_of(arn, ACCOUNT, ["db-node"]) == INSTANCE


@pytest.mark.parametrize(
    ("arn", "cause"),
    [
        (f"arn:aws:sts::{'9' * 12}:assumed-role/aws:ec2-instance/{INSTANCE}", "another AWS"),
        (f"arn:aws:sts::{'9' * 12}:assumed-role/db-node/{INSTANCE}", "another AWS"),
        (f"arn:aws:sts::{ACCOUNT}:assumed-role/db/{INSTANCE}", "not in login_roles"),
        (f"arn:aws:sts::{ACCOUNT}:assumed-role/ec2-instance/{INSTANCE}", "not in login_roles"),
        (f"arn:aws:sts::{ACCOUNT}:assumed-role/db-node/alice", "named after"),
        (f"arn:aws:sts::{ACCOUNT}:assumed-role/db-node/{INSTANCE}0", "named after"),
        (f"arn:aws:sts::{ACCOUNT}:assumed-role/x/aws:ec2-instance/{INSTANCE}", "named after"),
        (f"arn:aws:iam::{ACCOUNT}:user/aws:ec2-instance/{INSTANCE}", "named after"),
        (f"arn:aws:sts::{ACCOUNT}:federated-user/{INSTANCE}", "named after"),
        (f"arn:aws:iam::{ACCOUNT}:root", "named after"),
    ],
)
def test_nobody_else_does(arn, cause):
    with pytest.raises(Error, match=cause):
        rules.instance_of(arn, ACCOUNT, ["db-node"])


def test_printing_keys_or_a_proof_shows_no_secret():
    printed = f"{KEYS} {KEYS!r} {PROOF} {PROOF!r}"
    secrets = [KEYS.key_id, KEYS.secret, KEYS.session_token, PROOF.signature]
    assert not [each for each in secrets if each in printed]
