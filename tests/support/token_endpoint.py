"""An OIDC provider's token endpoint on loopback, whose tokens Kafka's real validator checks."""

import base64
import json
import math
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

AUDIENCE, CLIENT_ID, CLIENT_SECRET, SCOPE = "kafka", "fraud-job", "s3cr+t:/é=", "events labels"


def publish_key(folder):
    """Writes the signing key, and jwks.json for the broker."""
    _openssl(folder, "genrsa", "-out", "signing.key", "2048")
    modulus = _openssl(folder, "rsa", "-in", "signing.key", "-modulus", "-noout").decode()
    key = {"kty": "RSA", "kid": "1", "n": _encoded(bytes.fromhex(modulus[8:])), "e": "AQAB"}
    (folder / "jwks.json").write_text(json.dumps({"keys": [key]}))


class TokenEndpoint:
    """Signs for a secured ApacheKafka. With `answer`, a status and a body, it gives only that."""

    def __init__(self, broker, lifetime=600, https=True):
        self.lifetime, self.audience, self.secret = lifetime, AUDIENCE, CLIENT_SECRET
        self.answer, self.issued = None, []
        self._broker, self._https = broker, https
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        if https:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(broker.folder / "keystore.pem")
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def login(self, protocol="SASL_SSL"):
        """The `[kafka]` table."""
        url = f"{'https' if self._https else 'http'}://127.0.0.1:{self._server.server_port}/token"
        return self._broker.security(protocol, "OAUTHBEARER") | {
            "sasl_oauthbearer_token_endpoint_url": url,
            "sasl_oauthbearer_client_id": CLIENT_ID,
            "sasl_oauthbearer_client_secret": CLIENT_SECRET,
            "sasl_oauthbearer_scope": SCOPE,
            "https_ca_location": str(self._broker.folder / "ca.pem"),
        }

    def respond(self, authorization, form):
        login = base64.b64decode(authorization.removeprefix("Basic ")).decode()
        if login != f"{CLIENT_ID}:{self.secret}":
            return 401, json.dumps({"error": "invalid_client", "error_description": login})
        if form != {"grant_type": ["client_credentials"], "scope": [SCOPE]}:
            return 400, json.dumps({"error": "invalid_scope"})
        now = time.time()
        claims = {"sub": CLIENT_ID, "aud": self.audience, "scope": SCOPE, "iat": int(now)}
        claims["exp"] = math.ceil(now + self.lifetime)
        parts = ({"alg": "RS256", "kid": "1"}, claims)
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in parts)
        sign = "dgst", "-sha256", "-sign", "signing.key"
        token = f"{signed}.{_encoded(_openssl(self._broker.folder, *sign, given=signed.encode()))}"
        self.issued.append(token)
        return 200, json.dumps({"access_token": token, "expires_in": self.lifetime})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        endpoint = self.server.endpoint
        status, body = endpoint.answer or endpoint.respond(self.headers["Authorization"], form)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body.encode())))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _openssl(folder, *arguments, given=None):
    command = ["openssl", *arguments]
    return subprocess.run(command, input=given, cwd=folder, check=True, capture_output=True).stdout
