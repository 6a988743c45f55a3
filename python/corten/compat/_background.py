"""`InferenceSession.run_async`: corten's workers do the runs, and one thread calls back."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from .._corten import CompatSession
from .._errors import Error
from ._options import RunOptions
from ._session import InferenceSession, Names


@functools.cache
def _loop(_process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="corten-callbacks", daemon=True).start()
    return loop


def run(
    session: InferenceSession,
    names: Names,
    feed: dict[str, Any],
    callback: Callable[[list[Any], Any, str], object],
    user_data: Any,
    options: RunOptions | None,
) -> None:
    native = session._session
    try:
        pending = native.run_async(
            feed, names or None, options=options._native if options else None
        )
    except Error as error:
        raise session._explain(error, names, feed) from None

    def would_convert(name: str, wanted: Any) -> bool:
        given = getattr(feed.get(name), "dtype", wanted)
        return wanted is not None and wanted.kind != "O" and given.name != wanted.name

    async def outputs(pending: Coroutine[Any, Any, dict[str, Any]]) -> list[Any]:
        if any(would_convert(end.name, end.dtype) for end in native.inputs):
            return CompatSession.run(session, names, feed, options)
        results = await pending
        return [results[name] for name in names or results]

    async def answer() -> None:
        try:
            results, problem = await outputs(pending), ""
        except Error as error:
            results, problem = [], str(error)
        try:
            callback(results, user_data, problem)
        except Exception as error:
            loop.call_exception_handler(
                {"message": "a run_async callback failed", "exception": error}
            )

    loop = _loop(os.getpid())
    asyncio.run_coroutine_threadsafe(answer(), loop)
