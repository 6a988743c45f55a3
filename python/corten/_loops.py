"""Gives each event loop the one mailbox through which workers wake it."""

import asyncio
import contextvars
import socket
import weakref

from ._corten import Mailbox
from ._system import register_at_fork

# Weak both ways: only its loop keeps a mailbox, so closing the loop stops its runs.
_MAILBOXES: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[Mailbox]]
_MAILBOXES = weakref.WeakKeyDictionary()
register_at_fork(after_in_child=_MAILBOXES.clear)


def mailbox_and_future() -> tuple[Mailbox, asyncio.Future[None]]:
    loop = asyncio.get_running_loop()
    known = _MAILBOXES.get(loop)
    mailbox = known() if known else None
    if mailbox is None:
        mailbox = Mailbox()
        # An empty context, or the loop would keep the first request's variables for good.
        contextvars.Context().run(_listen, loop, mailbox)
        _MAILBOXES[loop] = weakref.ref(mailbox)
    return mailbox, loop.create_future()


def _listen(loop: asyncio.AbstractEventLoop, mailbox: Mailbox) -> None:
    try:
        loop.add_reader(mailbox.fileno(), mailbox)
    except NotImplementedError:
        # Windows's default loop tells only of reads that are complete.
        ear = socket.socket(fileno=socket.dup(mailbox.fileno()))
        ear.setblocking(False)
        weakref.finalize(mailbox, ear.close)
        _receive(loop, ear, mailbox)


def _receive(loop: asyncio.AbstractEventLoop, ear: socket.socket, mailbox: Mailbox) -> None:
    """Wait for a byte without a task, which programs that cancel all tasks would stop."""

    def heard(_: object = None) -> None:
        _receive(loop, ear, mailbox)
        mailbox.deliver()

    receiving = loop.sock_recv(ear, 64)
    try:
        future = receiving.send(None)
    except StopIteration:
        loop.call_soon(heard)
    else:
        future.add_done_callback(heard)
        receiving.close()
