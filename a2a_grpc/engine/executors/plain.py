"""Makes an executor of a function that yields or blocks."""

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import aclosing, suppress
from contextvars import copy_context
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

from a2a_grpc.engine.turn import Turn, before_each_save, name_of, run_of

MAX_THREADS = 256
_EXHAUSTED = object()
_free_threads: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


def as_coroutine_function(function: Callable[..., Any]) -> Callable[..., Awaitable[object]]:
    """The function takes the turn first. One that is `async def` and does not yield is returned as it is."""
    if inspect.isclass(function) or not callable(function):
        raise TypeError("an executor is a function that takes a Turn")
    forms = (function, type(function).__call__)
    if any(map(inspect.iscoroutinefunction, forms)):
        return function
    blocks = not any(map(inspect.isasyncgenfunction, forms))

    @wraps(function, updated=())
    async def executor(turn: Turn, *arguments: Any, **keywords: Any) -> object:
        call = partial(function, turn, *arguments, **keywords)
        result = await _in_thread(call) if blocks else call()
        if inspect.isawaitable(result):  # A lambda, or a decorator that hides an async function.
            return await result
        if inspect.isgenerator(result):
            result = _through_threads(result)
        if inspect.isasyncgen(result):
            await _write_chunks(turn, result)
            return None
        return result

    return executor


async def _write_chunks(turn: Turn, chunks: AsyncGenerator[object, Any]) -> None:
    """A resumed run goes on from the last save, so the chunks before that stay, and it replaces the rest."""
    run = run_of(turn)
    id = name_of(turn)
    record = f"chunks {id}"
    saved_count = await run.load_record(record) if run.resumed else None
    count = int(saved_count or 0)

    def note_count() -> None:
        if count:
            run.keep_record(record, str(count))

    if run.is_resumable:
        before_each_save(turn, note_count)
    earlier = run.fold.artifact(id)
    parts = earlier.parts if earlier else ()
    has_unsaved = len(parts) > count
    async with aclosing(chunks), turn.artifact(id=id, append=not has_unsaved) as out:
        if has_unsaved and count:
            await out.write(*parts[:count])
        async for chunk in chunks:
            if chunk is not None:
                await out.write(chunk)
                count += 1


async def _through_threads(chunks: Generator[object, Any, object]) -> AsyncGenerator[object, None]:
    while (chunk := await _in_thread(partial(next, chunks, _EXHAUSTED))) is not _EXHAUSTED:
        yield chunk


async def _in_thread(call: Callable[[], object]) -> object:
    """Not the loop's own pool, which is small, serves name look-ups too, and holds up the process's exit."""
    loop = asyncio.get_running_loop()
    free = _free_threads.setdefault(loop, asyncio.Semaphore(MAX_THREADS))
    outcome: Future[object] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(call())
        except StopIteration as error:  # A future cannot hold it.
            outcome.set_exception(RuntimeError(f"the executor raised {error!r}"))
        except BaseException as error:
            outcome.set_exception(error)
        # A cancel cannot stop a thread, so it counts until it ends.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(free.release)

    await free.acquire()
    try:
        threading.Thread(target=copy_context().run, args=(work,), name="a2a-grpc executor", daemon=True).start()
    except RuntimeError:
        free.release()
        raise
    return await asyncio.wrap_future(outcome)
