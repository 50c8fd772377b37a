"""API keys, from a file with one name:key on each line."""

import hashlib
from pathlib import Path

from a2a_grpc import types as t
from a2a_grpc.errors import SetupError, UnauthenticatedError
from a2a_grpc.service import Caller
from a2a_grpc_bridge.files import read_text

# Whichever way a line is commented out, its key must stop working.
_COMMENTS = ("#", ";", "//")
_QUOTES = frozenset("\"'")


def _sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _problem(name: str, key: str) -> str | None:
    if not (name and key):
        return "write one name:key on each line"
    if not (key.isascii() and key.isprintable()) or " " in key or {key[0], name[0]} & _QUOTES:
        return "a key is ASCII, with no spaces, quotes or comment after it"
    if not name.isprintable():
        return f"the name {name!a} holds an invisible character"
    if (name.lower(), key.lower()) == ("name", "key"):
        return "this heading would be a key; put # before it"
    return None


class ApiKeys:
    name = "apiKey"
    header = "x-api-key"
    declared = t.SecurityScheme(api_key_security_scheme=t.APIKeySecurityScheme(location="header", name="X-API-Key"))

    def __init__(self, path: Path, *, replaces_keys: bool = False) -> None:
        """A file that `replaces_keys` revokes them all if it has only comments. An empty one may be half saved."""
        text = read_text(path, "the key file")
        # Looked up by digest, so that the time taken says nothing about a key.
        self._callers: dict[bytes, Caller] = {}
        for number, line in enumerate(text.split("\n"), 1):
            name, _, key = (half.strip() for half in line.partition(":"))
            if not line.strip() or name.startswith(_COMMENTS):
                continue
            problem = _problem(name, key)
            if problem:
                raise SetupError(f"{path}, line {number}: {problem}")
            if self._callers.setdefault(_sha256(key), Caller(name, scheme="api-key")).name != name:
                raise SetupError(f"{path}, line {number}: this key already belongs to another name")
        if self._callers:
            return
        if not replaces_keys:
            raise SetupError(f"{path} holds no keys; write one name:key on each line")
        if not text.strip():
            raise SetupError(f"{path} holds no keys; to revoke them all, leave a # comment in it")

    @property
    def holders(self) -> set[str]:
        return {caller.name for caller in self._callers.values()}

    def holder_of(self, key: str) -> Caller | None:
        return self._callers.get(_sha256(key.strip()))

    async def identify(self, credential: str) -> Caller:
        caller = self.holder_of(credential)
        if caller:
            return caller
        raise UnauthenticatedError("the API key is not valid")
