"""Turns anyone's names and descriptions into ones that compile in Go, Java, Python, Rust and TypeScript.

Generators change case and underscores in their own ways, and make more names from each. So two names clash here when
their letters and digits are the same, and each name also takes those that will be made from it.
"""

import keyword
import re
import unicodedata
from collections.abc import Iterable

MAX_NAME = 80
MAX_COMMENT = 4000
_WORD = re.compile(r"[A-Za-z0-9]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])")

# The services that stand beside it, the roots of what generated code imports, and keywords of Java, Rust and Go.
_RESERVED_PACKAGES = """
    a2a a2agrpc a2a_grpc lf grpc google com io java javax std core alloc prost tonic internal vendor main
    abstract assert become boolean box byte case catch chan char const crate default defer do double dyn enum
    extends extern fallthrough false final float fn func gen go goto impl implements instanceof int interface
    let long loop macro map match mod move mut native new null override package priv private protected pub
    public range ref select self short static strictfp struct super switch synchronized this throw throws trait
    transient true type typeof unsafe unsized use var virtual void volatile where
"""
# Keywords, and names that generated code uses bare.
RESERVED_TYPES = "None True False Self Builder Descriptor Object String Override Deprecated SuppressWarnings"
# Keywords, and the methods that generated clients have already.
RESERVED_METHODS = """
    None Null True False Self Connect New Clone WithOrigin WithInterceptor SendCompressed AcceptCompressed
    MaxDecodingMessageSize MaxEncodingMessageSize Then Constructor BindService
"""
# Java makes a getter of each field, and Go and Rust a member, beside those that every message has.
RESERVED_FIELDS = """
    all_fields cached_size class default_instance default_instance_for_type descriptor descriptor_for_type
    initialization_error_string parser_for_type serialized_size unknown_fields bit_field0 bit_field1
    proto_reflect proto_message reset string default clone
"""


def _words(text: str) -> list[str]:
    unaccented = unicodedata.normalize("NFKD", text[: 4 * MAX_NAME])
    return _WORD.findall("".join(letter for letter in unaccented if not unicodedata.combining(letter)))


def pascal(text: str, kind: str) -> str:
    """`kind` goes in front of what does not begin with a letter."""
    name = "".join(word[0].upper() + word[1:] for word in _words(text))[:MAX_NAME]
    return name if name[:1].isalpha() else kind + name


def snake(text: str) -> str:
    """It may be empty, or begin with a digit."""
    return "_".join(_HUMP.sub("_", word) for word in _words(text)).lower()[:MAX_NAME].rstrip("_")


def package_of(agent: str) -> str:
    name = snake(agent)
    if not name[:1].isalpha():
        name = f"agent_{name}".rstrip("_")
    if name in _RESERVED_PACKAGES.split() or keyword.iskeyword(name):
        name += "_agent"
    return f"{name}.v1"


def key_of(name: str) -> str:
    return name.replace("_", "").lower()


class Scope:
    """The names in one place."""

    def __init__(self, reserved: str = "") -> None:
        self._taken = set(map(key_of, reserved.split()))
        self._counts: dict[str, int] = {}

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(map(key_of, names))

    def take(self, *wishes: str, also: Iterable[str] = (), separator: str = "") -> str:
        """The first wish that is free, or else the last with a number. `also` has the forms of names made from it."""
        forms = ["{}", *also]
        for name in wishes:
            if self._claim(name, forms):
                return name
        last = wishes[-1]
        while True:
            self._counts[last] = self._counts.get(last, 1) + 1
            name = f"{last}{separator}{self._counts[last]}"
            if self._claim(name, forms):
                return name

    def _claim(self, name: str, forms: list[str]) -> bool:
        keys = {key_of(form.format(name)) for form in forms}
        if not keys.isdisjoint(self._taken):
            return False
        self._taken |= keys
        return True


def comment(text: str) -> str:
    """Text that stays text in a line comment, a block comment, a docstring and Rust's documentation tests."""
    lines = []
    for line in text[:MAX_COMMENT].splitlines():
        printable = "".join(letter if letter.isprintable() else " " for letter in line)
        lines.append(" ".join(printable.split()))  # Rust would run what is indented, also in a list.
    text = "\n".join(lines).strip()
    text = text.replace("\\", "\\\\").replace("*/", "* /").replace("/*", "/ *")
    text = text.replace("+build", "+ build")  # Go's formatter would move it to the top, as a condition on the file.
    text = re.sub(r'"{3,}|`{3,}|~{3,}', "'''", text)
    return re.sub(r'"$', '".', text, flags=re.MULTILINE)  # It may meet a docstring's own.


def can_be_json_name(name: str) -> bool:
    """Generators copy it into comments and strings as it is. Brackets mean an extension."""
    return name.isprintable() and bool(name) and not re.search(r'^\[|["\\`]|\*/', name)
