"""An instance metadata service on loopback that, like a hardened instance's, speaks only v2."""

import json
import secrets

from tests.support.sts import LoopbackServer


class FakeImds(LoopbackServer):
    """Point code at it with `env`. `identity` and `profile` are keys from `FakeSts.issue`."""

    def __init__(self, instance_id, *, identity=None, profile=None, region="us-east-1"):
        super().__init__()
        self.env = {"AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url}
        self._tokens = set()
        self.values = {
            "instance-id": instance_id,
            "placement/region": region,
            "services/domain": "amazonaws.com",
        }
        if identity:
            path = "identity-credentials/ec2/security-credentials/ec2-instance"
            self.values[path] = _document(identity)
        if profile:
            self.values["iam/security-credentials/"] = "db-node"
            self.values["iam/security-credentials/db-node"] = _document(profile)

    def answer(self, request):
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            lifetime = request.headers.get("x-aws-ec2-metadata-token-ttl-seconds", "0")
            if not 1 <= int(lifetime) <= 21600:
                return 400, "Bad Request"
            self._tokens.add(token := secrets.token_urlsafe(40))
            return 200, token
        if request.headers.get("x-aws-ec2-metadata-token") not in self._tokens:
            return 401, "Unauthorized"
        value = self.values.get(request.path.removeprefix("/latest/meta-data/"))
        return (404, "Not Found") if value is None else (200, value)


def _document(keys):
    return json.dumps(
        {
            "Code": "Success",
            "Type": "AWS-HMAC",
            "AccessKeyId": keys.key_id,
            "SecretAccessKey": keys.secret,
            "Token": keys.session_token,
        }
    )
