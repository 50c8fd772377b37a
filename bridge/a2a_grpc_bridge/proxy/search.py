"""Which agents a search of the registry finds."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self
from urllib.parse import parse_qs

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError

MAX_TERMS = 50


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def _terms(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(map(_plain, texts)) - {""}


@dataclass(frozen=True)
class Search:
    """An agent is found if it meets every term, in any letter case."""

    words: frozenset[str]
    tags: frozenset[str]
    skills: frozenset[str]

    @classmethod
    def of(cls, q: Iterable[str], tag: Iterable[str], skill: Iterable[str]) -> Self:
        search = cls(_terms(" ".join(q).split()), _terms(tag), _terms(skill))
        if len(search.words) + len(search.tags) + len(search.skills) > MAX_TERMS:
            raise InvalidParamsError(f"a search has at most {MAX_TERMS} words, tags and skills")
        return search

    @classmethod
    def in_query(cls, query: bytes) -> Self:
        given = parse_qs(query.decode(errors="replace"))
        return cls.of(given.get("q", ()), given.get("tag", ()), given.get("skill", ()))

    def finds(self, name: str, card: t.AgentCard) -> bool:
        if not (self.words or self.tags or self.skills):
            return True
        tags = _terms(tag for skill in card.skills for tag in skill.tags)
        skills = _terms(text for skill in card.skills for text in (skill.id, skill.name))
        if not (self.tags <= tags and self.skills <= skills):
            return False
        descriptions = (skill.description for skill in card.skills)
        text = _plain(" ".join((name, card.name, card.description, *skills, *descriptions, *tags)))
        return all(word in text for word in self.words)
