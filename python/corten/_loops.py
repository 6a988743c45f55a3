"""Gives each event loop the one mailbox through which workers wake it."""

import asyncio
import contextvars
import os
import weakref

from ._corten import Mailbox

# Weak both ways: only its loop keeps a mailbox, so closing the loop stops its runs.
_MAILBOXES: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[Mailbox]]
_MAILBOXES = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_MAILBOXES.clear)


def mailbox_and_future() -> tuple[Mailbox, asyncio.Future[None]]:
    loop = asyncio.get_running_loop()
    known = _MAILBOXES.get(loop)
    mailbox = known() if known else None
    if mailbox is None:
        mailbox = Mailbox()
        # An empty context, or the loop would keep the first request's variables for good.
        contextvars.Context().run(loop.add_reader, mailbox.fileno(), mailbox)
        _MAILBOXES[loop] = weakref.ref(mailbox)
    return mailbox, loop.create_future()
