"""Follows a schema's `$ref` to another place in the same schema. Nothing is ever fetched."""

from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from a2a_grpc.skills.extensions import Schema

# Stands for the address of a schema that names none, so that relative ones can be joined to it.
_NOWHERE = "https://schema.invalid/root"
_DRAFTS_WITH_BARE_ID = ("draft-03", "draft-04")


class UnusableSchemaError(ValueError):
    """Its text says why."""


class References:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._named: dict[str, Any] = {_NOWHERE: root}
        """The schemas that have an address or an anchor."""
        self._bases: dict[int, str] = {}
        """The address against which each reference is read, by the id of its object."""
        dialect = str(root.get("$schema")) if isinstance(root, dict) else ""
        self._id_key = "id" if any(draft in dialect for draft in _DRAFTS_WITH_BARE_ID) else "$id"
        self._index(root, _NOWHERE)

    def _index(self, node: Any, base: str) -> None:
        if isinstance(node, list):
            for item in node:
                self._index(item, base)
        if not isinstance(node, dict):
            return
        if isinstance(node.get(self._id_key), str):
            base, anchor = _join(base, node[self._id_key])
            self._named.setdefault(f"{base}#{anchor}" if anchor else base, node)
        for key in ("$anchor", "$dynamicAnchor"):
            if isinstance(node.get(key), str):
                self._named.setdefault(f"{base}#{node[key]}", node)
        if "$ref" in node:
            self._bases[id(node)] = base
        for item in node.values():
            self._index(item, base)

    def follow(self, node: dict[str, Any]) -> Any:
        """What the `$ref` of this part of the schema points to."""
        reference = str(node["$ref"])
        address, fragment = _join(self._bases[id(node)], reference)
        if address not in self._named:
            raise UnusableSchemaError(f"$ref {reference[:200]!r} leaves the schema, and nothing is ever fetched")
        if fragment and not fragment.startswith("/"):
            target = self._named.get(f"{address}#{fragment}")
        else:
            target = _at(self._named[address], fragment)
        if target is None and reference.startswith("#/"):
            target = _at(self._root, fragment)  # People give parts an id, and still count from the root.
        if not isinstance(target, dict | bool):
            raise UnusableSchemaError(f"$ref {reference[:200]!r} points to no schema")
        return target


def _join(base: str, reference: str) -> tuple[str, str]:
    if reference.startswith("#"):  # Also below a URN, to which urljoin joins nothing.
        return base, reference[1:]
    try:
        address, fragment = urldefrag(urljoin(base, reference))
    except ValueError:
        return reference, ""
    return address, fragment


def _at(node: Any, pointer: str) -> Any:
    for escaped in unquote(pointer).split("/")[1:]:
        step = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(node, dict):
            node = node.get(step)
        elif isinstance(node, list) and step.isdecimal() and len(step) < 10 and int(step) < len(node):
            node = node[int(step)]
        else:
            return None
    return node
