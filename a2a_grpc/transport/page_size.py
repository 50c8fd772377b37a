"""Keeps a page of tasks within what a gRPC client takes, whichever service made the page."""

from a2a_grpc import types as t
from a2a_grpc.service import A2AService, Call

# A task's tag and length in the page, at most.
_FRAMING = 6


async def shorten(service: A2AService, request: t.ListTasksRequest, call: Call, limit: int) -> t.ListTasksResponse:
    """Only the service can write the token for the rest, so a page that is too large is asked for again, shorter."""
    asked = t.ListTasksRequest()
    asked.CopyFrom(request)  # A service may change the request that it is given.
    page = await service.list_tasks(request, call)
    page_size = page.page_size
    while len(page.tasks) > 1 and page.ByteSize() > limit:
        request = t.ListTasksRequest()
        request.CopyFrom(asked)
        fitting = _how_many_fit(page, limit)
        request.page_size = fitting
        del page
        page = await service.list_tasks(request, call)
        if len(page.tasks) > fitting:
            break  # It takes no notice of the size.
    page.page_size = page_size
    return page


def _how_many_fit(page: t.ListTasksResponse, limit: int) -> int:
    used = 0
    fitting = 0
    for task in page.tasks[:-1]:
        used += task.ByteSize() + _FRAMING
        if used > limit:
            break
        fitting += 1
    return max(fitting, 1)
