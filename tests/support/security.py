"""Keys, certificates, a token issuer and an agent that tells what it was told, all on loopback."""

import ssl
import time
from contextlib import asynccontextmanager

import aiohttp
import grpc
import jwt
import orjson
import trustme
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from a2a_grpc import agent
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from tests.support.calls import CURRENT, OLDER, client, texts

DIALECTS = (*CURRENT, *OLDER)
AUDIENCE = "my-agent"
ALICE, BOB = {"x-api-key": "key-of-alice"}, {"x-api-key": "key-of-bob"}
KEY_FILE = "alice:key-of-alice\nbob:key-of-bob\n"
CARD = "/.well-known/agent-card.json"


@agent(name="Café", description="Un café, s'il vous plaît ☕", extended_card=t.AgentCard(name="Café privé"))
async def witness(turn):
    if turn.text == "who":
        caller = turn.caller
        seen = {"name": caller.name, "scheme": caller.scheme, "scopes": sorted(caller.scopes)}
        await turn.add_artifact(orjson.dumps(seen | {"headers": dict(turn.call.headers)}).decode())
    elif turn.text == "related":
        related = [*await turn.context_tasks(), *await turn.referenced_tasks()]
        await turn.add_artifact(f"{len(related)} in {turn.context_id}")
    elif turn.text == "refund":
        turn.require_scope("refunds")
        await turn.add_artifact("refunded")
    else:
        await demo.executor(turn)


async def who(server, dialect="grpc", headers=None, tls=None):
    """What the `witness` behind a server sees of a caller."""
    async with client(server, dialect, headers, tls) as calls:
        return orjson.loads(texts(await calls.send("who"))[0])


async def http(verb, url, headers=None, tls=None, **options):
    """One raw request: its status, headers and body."""
    async with (
        aiohttp.ClientSession() as session,
        session.request(verb, url, headers=headers, ssl=tls or True, **options) as response,
    ):
        return response.status, response.headers, await response.read()


async def card_of(server, headers=None, tls=None):
    status, _, body = await http("GET", server.url + CARD, {"a2a-version": "1.0"} if headers is None else headers, tls)
    assert status == 200, body
    return orjson.loads(body)


@asynccontextmanager
async def mock(handler, tls=None):
    """Answers every request with one aiohttp handler, and yields its URL."""
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class Key:
    def __init__(self, algorithm="ES256", id="one"):
        self.algorithm, self.id = algorithm, id
        if algorithm == "EdDSA":
            self.private = ed25519.Ed25519PrivateKey.generate()
        elif algorithm == "ES256":
            self.private = ec.generate_private_key(ec.SECP256R1())
        else:
            self.private = rsa.generate_private_key(65537, 2048)
        public, pem = self.private.public_key(), serialization.Encoding.PEM
        self.public_pem = public.public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        self.private_pem = self.private.private_bytes(pem, *plain).decode()
        self.jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True) | {"kid": id}

    def files(self, folder):
        """The private and the public key."""
        paths = folder / f"{self.id}.key", folder / f"{self.id}.pub"
        paths[0].write_text(self.private_pem)
        paths[1].write_text(self.public_pem)
        return paths


class Issuer:
    """An OpenID provider. Its one client is `bridge:1`, with the secret `s3cret+`."""

    def __init__(self):
        self.keys = [Key()]
        self.discovery = {}
        self.up = True
        self.lifetime = 600
        self.fetches = self.grants = 0

    @classmethod
    @asynccontextmanager
    async def running(cls, tls=None):
        issuer = cls()
        async with mock(issuer.handle, tls) as issuer.url:
            issuer.options = {"jwt_issuer": issuer.url, "jwt_audience": AUDIENCE}
            yield issuer

    def token(self, sub="alice", key=None, **claims):
        """A claim that is None is left out."""
        key, now = key or self.keys[-1], int(time.time())
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": sub, "iat": now, "exp": now + self.lifetime} | claims
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, key.private, key.algorithm, {"kid": key.id} if key.id else None)

    def bearer(self, *arguments, **claims):
        return {"authorization": f"Bearer {self.token(*arguments, **claims)}"}

    async def handle(self, request):
        if not self.up:
            return web.Response(status=503)
        if request.path == "/.well-known/openid-configuration":
            return web.json_response({"issuer": self.url, "jwks_uri": f"{self.url}/keys"} | self.discovery)
        if request.path == "/keys":
            self.fetches += 1
            return web.json_response({"keys": [key.jwk for key in self.keys]})
        if request.path != "/token":
            return web.Response()
        form = await request.post()
        # RFC 6749 has both form-encoded before they are joined: bridge%3A1:s3cret%2B.
        if request.headers["authorization"] != "Basic YnJpZGdlJTNBMTpzM2NyZXQlMkI=":
            return web.json_response({"error": "invalid_client"}, status=401)
        assert form["grant_type"] == "client_credentials"
        self.grants += 1
        token = self.token(None, client_id="bridge:1", scope=form.get("scope"), jti=str(self.grants))
        return web.json_response({"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime})


class Authority:
    def __init__(self, folder):
        self._ca, self._folder = trustme.CA(), folder
        self.path = folder / "ca.pem"
        self._ca.cert_pem.write_to_path(self.path)
        certificate, key = self.issue("127.0.0.1", "localhost")
        self.serving = {"tls_cert": certificate, "tls_key": key}

    def issue(self, name, *names, **options):
        """The files of a certificate and of its key."""
        issued = self._ca.issue_cert(name, *names, **options)
        paths = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        issued.cert_chain_pems[0].write_to_path(paths[0])
        issued.private_key_pem.write_to_path(paths[1])
        return paths

    def issue_bare(self, name):
        """As `issue`, with a common name and no other, which trustme cannot do."""
        certificate, key = self.issue(name)
        full = x509.load_pem_x509_certificate(certificate.read_bytes())
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        dates = full.not_valid_before_utc, full.not_valid_after_utc
        bare = x509.CertificateBuilder(full.issuer, subject, full.public_key(), 1, *dates)
        signer = serialization.load_pem_private_key(self._ca.private_key_pem.bytes(), None)
        # Python 3.13 and later insist on this one extension.
        bare = bare.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
        certificate.write_bytes(bare.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        return certificate, key

    def trusted(self, dialect="1.0", holder=()):
        """What a client of that dialect needs to trust this authority, and to show a certificate."""
        if dialect.startswith("grpc"):
            return grpc.ssl_channel_credentials(*(path.read_bytes() for path in (self.path, *holder[::-1])))
        context = ssl.create_default_context(cafile=self.path)
        if holder:
            context.load_cert_chain(*holder)
        return context

    def server_context(self):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(*self.serving.values())
        return context
