"""Gives ids to artifacts that come without, so that a stream and a later read of its task agree on them."""

from collections import Counter
from typing import Any

import orjson

from a2a_grpc.values import digest
from a2a_grpc_bridge.codec import Json


def _fingerprint(value: Any) -> str:
    try:
        return digest(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))
    except TypeError:  # An integer beyond 64 bits, or nesting that the codec will refuse.
        return digest(repr(value)[:1000])


class ArtifactNames:
    """For one stream, or for the artifacts of one task."""

    def __init__(self) -> None:
        self._open: dict[str, str] = {}
        """The id of the latest artifact at each index."""
        self._seen: Counter[str] = Counter()

    def give(self, artifact: Json, append: bool, indexed: bool) -> bool:
        """Names an artifact, and returns whether it adds to an earlier one. `indexed` is for 0.1's shapes."""
        index = str(artifact.get("index") or 0)
        continues = append and index in self._open
        if not continues:
            self._open[index] = self._by_content(artifact, index) if indexed else self._by_place()
        artifact.pop("artifact_id", None)
        artifact["artifactId"] = self._open[index]
        return continues

    def _by_content(self, artifact: Json, index: str) -> str:
        # A task of 0.1 gains artifacts with each turn, and many agents leave every index at 0.
        parts = artifact.get("parts")
        name = _fingerprint([index, artifact.get("name"), parts[:1] if type(parts) is list else None])[:12]
        self._seen[name] += 1
        return f"artifact-{name}-{self._seen[name]}"

    def _by_place(self) -> str:
        place = self._seen[""]
        self._seen[""] += 1
        return f"artifact-{place}"
