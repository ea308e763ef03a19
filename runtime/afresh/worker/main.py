"""A worker's life. It starts as a bare host; each fork of a snapshot is then given a job."""

import asyncio
import atexit
import contextlib
import faulthandler
import gc
import json
import os
import signal
import sys
import traceback
from typing import NoReturn

from afresh import _native

_native.calibrate()
_native.attach(True)  # first, so that it sees only the descriptors that the kernel gave

from afresh.jupyter.handler import RequestHandler  # noqa: E402
from afresh.jupyter.parsing import parse_request  # noqa: E402
from afresh.plugins import adapters  # noqa: E402
from afresh.process import channel, snapshots, streams  # noqa: E402
from afresh.process.loop import loop  # noqa: E402
from afresh.session.current import current_session  # noqa: E402
from afresh.util.modules import PACKAGE_FOLDER  # noqa: E402
from afresh.worker.app import IPKernelApp  # noqa: E402


class Worker:
    def __init__(self, handler: RequestHandler) -> None:
        self.handler = handler
        self.next_frame: asyncio.Future[channel.Frame] | None = None

    async def live(self) -> NoReturn:
        """One task runs every cell, so that context variables last from one to the next."""
        with contextlib.suppress(snapshots.Woken):
            snapshots.become_one()
        while True:
            try:
                await self.do_job(channel.receive())
                await self.serve()
            except snapshots.Woken:
                continue
            except BaseException:  # a fault in afresh itself: recover as from any crash
                os.write(_native.CRASH_LOG, traceback.format_exc().encode(errors="replace"))
                os._exit(1)

    async def do_job(self, frame: channel.Frame) -> None:
        """Returns only if this process has become the context."""
        session = current_session()
        if frame.kind == _native.FRAME_FAILED:
            os._exit(1)
        if frame.kind == _native.FRAME_START and not json.loads(frame.parts[0])["ending"]:
            session.frontend.run_start_up(skip=False)
            session.frontend.announce_ready()
            return
        from afresh.carry import standby
        from afresh.process import link
        from afresh.reset import recovery  # and with it the carry, which start-up does without

        if frame.kind == _native.FRAME_RESCUE:
            recovery.rescue(session, frame)
        for adapter in adapters.active():
            adapter.revived()
        if frame.kind == _native.FRAME_LINK:
            await link.serve(frame.descriptor)
        elif frame.kind == _native.FRAME_ERRAND:
            standby.serve(frame.descriptor)
        else:
            recovery.start_from_host(session, frame)

    def on_readable(self) -> None:
        frame = channel.receive()
        if frame.kind == _native.FRAME_FAILED:
            return
        if self.next_frame and not self.next_frame.done():
            self.next_frame.set_result(frame)
        elif frame.kind == _native.FRAME_SHUTDOWN:
            shut_down()
        else:  # the kernel sends nothing else while a cell is suspended
            self.handler.handle_comm(parse_request(frame.parts), overtaking=True)

    async def serve(self) -> NoReturn:
        while True:
            self.next_frame = loop.create_future()
            try:
                frame = await self.next_frame
            except asyncio.CancelledError:  # an interrupt that its cell did not live to see
                continue
            if frame.kind == _native.FRAME_SHUTDOWN:
                shut_down()
            if frame.kind == _native.FRAME_RETAKE:
                snapshots.retake()
            elif frame.kind == _native.FRAME_LEISURE:
                from afresh.carry import standby

                standby.review()
            else:
                await self.handler.handle(parse_request(frame.parts))


def shut_down() -> NoReturn:
    from afresh.process.writers import close_writers, flush_all

    flush_all()
    atexit._run_exitfuncs()
    close_writers((), lambda _: False)  # as Python's own ending would, whatever still holds them
    flush_all()
    os._exit(0)


def _settle_in(*, started_in_root: bool) -> None:
    """Undoes what kernel/supervise/host.c and spawn.c arranged for the start alone."""
    os.dup2(_native.LATER_STDERR, 2)
    os.dup2(_native.LATER_STDERR, streams.stderr.pipe_file.fileno(), inheritable=False)
    os.close(_native.LATER_STDERR)
    if started_in_root:  # a cell's files must not land there because its own folder was removed
        with contextlib.suppress(OSError):
            os.chdir(f"/proc/{os.getppid()}/cwd")


def main() -> NoReturn:
    started_in_root = os.getcwd() == "/"
    sys.argv[0] = os.path.join(PACKAGE_FOLDER, "__main__.py")
    channel.has_kernel = True
    streams.install()
    faulthandler.enable(_native.CRASH_LOG, all_threads=False)
    faulthandler.register(signal.SIGRTMAX, _native.CRASH_LOG, all_threads=False, chain=True)
    signal.signal(signal.SIGINT, loop.on_interrupt)
    asyncio.set_event_loop(loop)

    app = IPKernelApp.instance()
    app.initialize(sys.argv[1:])
    app.init_shell()
    worker = Worker(app.init_session())
    _settle_in(started_in_root=started_in_root)
    gc.freeze()
    gc.unfreeze()  # which leaves all that exists so far in the oldest generation
    gc.enable()
    _native.survey_pages()
    loop.add_reader(_native.CHANNEL, worker.on_readable)
    loop.cell_task = loop.create_task(worker.live())
    while True:
        try:
            loop.run_forever()
        except (KeyboardInterrupt, SystemExit):  # from a background task; the loop must go on
            continue
