"""An STS on loopback that answers GetCallerIdentity, and checks SigV4 with botocore's signer."""

import base64
import re
import secrets
import threading
import time
from collections import namedtuple
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs
from xml.sax.saxutils import escape

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials as BotoCredentials

from attachsvc.common.login import Credentials

ACCOUNT = "123456789012"
XMLNS = 'xmlns="https://sts.amazonaws.com/doc/2011-06-15/"'
Request = namedtuple("Request", "method path headers body")
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w+)/\d{8}/([\w-]+)/sts/aws4_request, "
    r"SignedHeaders=([\w;-]+), Signature=(\w+)"
)


class LoopbackServer:
    """Serves `answer(request) -> (status, body[, headers])`, or `override` in its place."""

    def __init__(self):
        self.requests = []
        self.override = None
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fake = self.server.fake
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, sent)
        fake.requests.append(request)
        status, body, *extra = (fake.override or fake.answer)(request)
        body = body.encode() if isinstance(body, str) else body
        try:
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **dict(*extra)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            pass  # the caller gave up

    do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class FakeSts(LoopbackServer):
    """Knows the keys that it issued, and the service's own dummy keys."""

    def __init__(self, region="us-east-1"):
        super().__init__()
        self.region = region
        self._keys = {"test": (Credentials("test", "test", None), f"arn:aws:iam::{ACCOUNT}:root")}

    def issue(self, session, *, role="aws:ec2-instance", account=ACCOUNT):
        token = base64.b64encode(secrets.token_bytes(700)).decode()
        keys = Credentials(f"ASIA{secrets.token_hex(8).upper()}", secrets.token_urlsafe(30), token)
        self._keys[keys.key_id] = keys, f"arn:aws:sts::{account}:assumed-role/{role}/{session}"
        return keys

    def answer(self, request):
        match = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
        if not match:
            return 403, error_reply("MissingAuthenticationToken")
        key_id, region, names, signature = match.groups()
        keys, arn = self._keys.get(key_id, (None, None))
        if not keys or keys.session_token != request.headers.get("x-amz-security-token"):
            return 403, error_reply("InvalidClientTokenId")
        date = request.headers["x-amz-date"]
        age = time.time() - datetime.fromisoformat(date).timestamp()
        canonical, expected = self._sign(request, keys, names.split(";"), date)
        if (signature, region) != (expected, self.region) or abs(age) > 900:
            # Like AWS's, this message quotes the request, session token included.
            return 403, error_reply("SignatureDoesNotMatch", f"It should have been {canonical}")
        if parse_qs(request.body.decode()).get("Action") != ["GetCallerIdentity"]:
            return 400, error_reply("InvalidAction")
        return 200, identity_reply(arn), {"Content-Type": "text/xml"}

    def _sign(self, request, keys, names, date):
        headers = {name: request.headers.get(name, "") for name in {*names, "host"}}
        rebuilt = AWSRequest(request.method, self.url + request.path, headers, request.body)
        rebuilt.context["timestamp"] = date
        signer = SigV4Auth(BotoCredentials(keys.key_id, keys.secret), "sts", self.region)
        canonical = signer.canonical_request(rebuilt)
        return canonical, signer.signature(signer.string_to_sign(rebuilt, canonical), rebuilt)


def identity_reply(arn):
    return f"""<GetCallerIdentityResponse {XMLNS}>
  <GetCallerIdentityResult>
    <Arn>{arn}</Arn>
    <UserId>{arn.rpartition("/")[2]}</UserId>
    <Account>{arn.split(":")[4]}</Account>
  </GetCallerIdentityResult>
  <ResponseMetadata><RequestId>{secrets.token_hex(16)}</RequestId></ResponseMetadata>
</GetCallerIdentityResponse>
"""


def error_reply(code, message=""):
    error = f"<Type>Sender</Type><Code>{code}</Code><Message>{escape(message)}</Message>"
    return f"<ErrorResponse {XMLNS}><Error>{error}</Error></ErrorResponse>"
