"""Logins and tokens."""

from datetime import datetime

from pydantic import Field

from attachsvc.wire.common import Reply, Request


class LoginRequest(Request):
    """The four values of a signed STS GetCallerIdentity that only its signer can know."""

    credential: str = Field(max_length=256, description="KEY_ID/DATE/REGION/sts/aws4_request")
    date: str = Field(max_length=16, examples=["20260101T000000Z"])
    session_token: str = Field(max_length=8192, repr=False)
    signature: str = Field(max_length=64, repr=False)


class Login(Reply):
    token: str = Field(repr=False)
    instance_id: str
    expires_at: datetime
