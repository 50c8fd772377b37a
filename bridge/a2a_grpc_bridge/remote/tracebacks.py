"""An error's traceback holds frames, and they hold requests and replies. If one also holds the error, that is a cycle,
and its bytes stay until the garbage collector runs, which small objects alone bring about."""

from typing import TypeVar

E = TypeVar("E", bound=BaseException)


def without_frames(error: E) -> E:
    """For an error that is expected, and so is told by its words and never by its traceback."""
    link: BaseException | None = error
    while link:
        earlier = link.__cause__ or link.__context__
        link.__traceback__ = None
        link.__cause__ = None
        link.__context__ = None
        link = earlier
    return error
