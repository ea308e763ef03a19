"""What a block shares with the program around it: logs, hooks, threads and event loops."""

import pytest

from frameworks import with_tensorboard
from test_scope_state import IMPORTS, in_kernels, in_script

# `plain`, `block` and `trial` each call a function, and `written` is what a way leaves on disk.
WAYS = """
import pathlib
def plain(work): work()
def block(work):
    with scope(): work()
def trial(work): afresh.isolated(lambda: work() or 0)()
def written(program, way):
    (folder := pathlib.Path(program.__name__, way.__name__)).mkdir(parents=True)
    program(folder, way)
    return {path.name: path.read_bytes() for path in folder.iterdir()}
"""


def test_a_log_that_rolls_over_loses_no_line(place):
    place.run(
        IMPORTS + WAYS,
        """
        import logging.handlers
        def rolling(folder, way):
            log = logging.getLogger(way.__name__)
            handler = logging.handlers.RotatingFileHandler(folder / "log", "a", 40, 99)
            log.addHandler(handler)
            for fold in range(3):
                log.error("before %d", fold)
                way(lambda: [log.error("step %d of %d", step, fold) for step in range(5)] and None)
                log.error("after %d", fold)
            handler.close()
        expected = written(rolling, plain)
        assert len(expected) > 3
        assert written(rolling, block) == expected
        assert written(rolling, trial) == expected
        """,
    )


def test_a_log_that_is_begun_or_rolled_over_by_the_clock_elsewhere(place):
    place.run(
        IMPORTS + WAYS,
        """
        import logging.handlers, time
        def crash(work):
            with raises(afresh.ContextDied), scope(): work(); os._exit(1)
        def delayed(folder, way):
            log = logging.getLogger(way.__name__)
            timed = logging.handlers.TimedRotatingFileHandler(folder / "timed", "D", delay=True)
            timed.rolloverAt = int(time.time()) - 5
            (folder / "timed").write_text("yesterday")
            log.handlers = [timed, logging.FileHandler(folder / "new", "w", delay=True)]
            for text in "first", "second": way(lambda: log.error(text))
            log.error("last")
            for handler in log.handlers: handler.close()
        for way in plain, block, trial, crash:
            found = sorted(written(delayed, way).values())
            assert found == [*[b"first\\nsecond\\nlast\\n"] * 2, b"yesterday"], (way, found)
        """,
    )


def test_a_byte_order_mark_is_written_once(place):
    place.run(
        IMPORTS + WAYS,
        """
        def marked(folder, way):
            for encoding in "utf-8-sig", "utf-16":
                with open(folder / encoding, "w", encoding=encoding) as file:
                    way(lambda: print("first", file=file))
                    way(lambda: print("second", file=file))
                    print("last", file=file)
        expected = written(marked, plain)
        assert written(marked, block) == expected
        assert written(marked, trial) == expected
        """,
    )


@in_script
def test_an_archive_that_is_read_or_closed_is_no_obstacle(place):
    place.run(
        IMPORTS,
        """
        import tarfile, zipfile
        np.savez("data.npz", X=np.arange(3))
        with tarfile.open("data.tar", "w") as packed: packed.add("data.npz")
        with zipfile.ZipFile("done.zip", "w") as done: done.write("data.npz")
        data, tar, log = np.load("data.npz"), tarfile.open("data.tar"), open("log", "w")
        with scope():
            total, names = data["X"].sum(), tar.getnames()
        assert (total, names, data["X"][2]) == (3, ["data.npz"], 2)
        with zipfile.ZipFile("more.zip", "w"), raises(afresh.ResetError, "more.zip"), scope(): pass
        """,
    )


@in_script
@pytest.mark.parametrize("make", ["pq.ParquetWriter", "pa.ipc.new_file"])
@pytest.mark.parametrize("freeze", ["pass", "import gc; gc.freeze()"])
def test_a_native_writer_on_a_python_file_is_an_obstacle(place, make, freeze):
    place.run(
        IMPORTS,
        f"""
        import pyarrow as pa, pyarrow.parquet as pq
        table = pa.table([[1]], ["n"])
        with open("rows", "wb") as file, {make}(file, table.schema) as writer:
            {freeze}
            with raises(afresh.ResetError, "rows is open for writing"), scope():
                writer.write_table(table)
            with raises(NameError, "released"): afresh.isolated(lambda: writer.write_table(table))()
        del writer
        with open("plain", "wb") as plain, scope(): plain.write(b"a")
        def main():
            with pq.ParquetWriter("done", table.schema) as done: done.write_table(table)
            with open("plain", "ab") as plain, scope(): plain.write(b"b")
        main()
        assert open("plain").read() == "ab"
        with {make}(io.BytesIO(), table.schema) as writer:
            with raises(afresh.ResetError, "its writer `writer`"), scope():
                writer.write_table(table)
        """,
    )


@in_script
@pytest.mark.parametrize("module", ["torch.utils.tensorboard", "tensorboardX"])
@pytest.mark.parametrize("first", ["import tensorflow", "sys.modules['tensorflow'] = None"])
def test_a_tensorboard_writer_goes_from_block_to_block(place, module, first):
    place.run(
        IMPORTS + first,
        with_tensorboard(),
        f"""
        import glob
        from {module} import SummaryWriter
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        whole, pid = SummaryWriter("whole"), os.getpid()
        for fold in range(3):
            whole.add_scalar("loss", 0, 2 * fold)
            with scope():
                assert os.getpid() != pid
                whole.add_scalar("loss", 1, 2 * fold + 1)
                own = SummaryWriter(f"fold{{fold}}")
                own.add_scalar("loss", 2, fold)
        afresh.isolated(lambda: whole.add_scalar("loss", 0, 6) or 0)()
        afresh.isolated(lambda: SummaryWriter("trial").add_scalar("loss", 0, 7) or 0)()
        def chatter(_): return len([whole.add_text("long", "x" * 20_000) for _ in range(100)])
        afresh.refit(chatter, range(2), jobs=2)
        whole.add_scalar("loss", 0, 7)
        whole.close()
        own.add_scalar("loss", 3, 9)
        own.close()
        def steps(folder):
            [file] = glob.glob(f"{{folder}}/*")
            return [event.step for event in EventAccumulator(file).Reload().Scalars("loss")]
        found = list(map(steps, ["whole", "fold0", "fold1", "fold2", "trial"]))
        assert found == [list(range(8)), [0], [1], [2, 9], [7]], found
        """,
    )


def test_what_a_block_gives_the_event_loop_is_not_lost_unnoticed(place):
    program = """
        import asyncio
        async def main():
            event, loop = asyncio.Event(), asyncio.get_running_loop()
            waiter = asyncio.create_task(event.wait(), name="waiter")
            await asyncio.sleep(0)
            with raises(afresh.ResetError, "has woken asyncio task waiter"), scope():
                done = waiter.cancel()
            unstarted = asyncio.create_task(asyncio.sleep(0), name="unstarted")
            with raises(afresh.ResetError, "task unstarted"), scope(): unstarted.cancel()
            with raises(KeyError), scope(): waiter.cancel(); raise KeyError
            async def count(): yield 1; yield 2
            await anext(numbers := count())
            with afresh.gpu_scope():
                numbers = None
                loop.call_later(0, print)
                loop.call_later(0, abs).cancel()
                loop.create_task(asyncio.sleep(0), name="late")
            assert done and not waiter.done()
        """
    run = "asyncio.run(main())" if place.name == "script" else "await main()"
    _, stderr = place.run(IMPORTS, program, run)
    assert "asyncio task late" in stderr and "asyncio callback print" in stderr
    assert "callback abs" not in stderr and "The block has woken asyncio task waiter" in stderr


@in_script
def test_work_that_a_block_leaves_unfinished_is_named(place):
    _, stderr = place.run(
        IMPORTS,
        """
        import threading, time
        from concurrent.futures import Future, ThreadPoolExecutor
        own = Future()
        with afresh.gpu_scope():
            idle, busy = ThreadPoolExecutor(1, "idle"), ThreadPoolExecutor(1, "busy")
            (done := idle.submit(abs, -1)).result()
            pending = busy.submit(time.sleep, 999)
            threading.Thread(target=time.sleep, args=(999,), name="uploader").start()
        own.set_result(1)
        assert done.result() == own.result() and "pending" not in globals()
        """,
    )
    assert "Ended: thread uploader" in stderr and "thread idle" not in stderr
    assert "a future that is not done" in stderr


@in_script
def test_multiprocessing_before_in_and_after_a_block(place):
    place.run(
        IMPORTS,
        """
        import multiprocessing as mp
        def mapped(method):
            with mp.get_context(method).Pool(1) as pool:
                return pool.map(abs, [-1])
        def main():
            count, stop, slots = mp.Value("i", 0), mp.Event(), mp.Semaphore(3)
            for method in "fork", "forkserver", "spawn":
                assert mapped(method) == [1]
                with scope():
                    assert mapped(method) == [1]
                    with count.get_lock(): count.value += 1
                    stop.set(); slots.acquire()
                assert mapped(method) == [1]
            assert (count.value, stop.is_set(), slots.get_value()) == (3, True, 0)
        if __name__ == "__main__": main()
        """,
    )


@in_script
def test_a_scripts_hooks_and_encodings_are_as_the_block_left_them(place):
    stdout, stderr = place.run(
        IMPORTS,
        """
        import builtins, functools
        def hook(*_): pass
        with scope():
            sys.excepthook = sys.unraisablehook = sys.displayhook = hook
            sys.stdout.reconfigure(encoding="ascii", errors="xmlcharrefreplace")
            builtins.print = functools.partial(print, end="!")
        assert sys.excepthook is sys.unraisablehook is sys.displayhook is hook
        print("\\N{BULLET}")
        with scope(): print("again")
        """,
    )
    assert (stdout, stderr) == ("&#8226;!again!", "")


@in_kernels
def test_help_and_the_next_input_come_out_of_a_block(place):
    place.run(IMPORTS, "with scope():\n    len?\n    get_ipython().set_next_input('x = 1')")
    page, next_input = place.results[-1].reply["payload"]
    assert "number of items" in page["data"]["text/plain"] and next_input["text"] == "x = 1"


@in_script
def test_a_writer_that_a_frame_held_is_not_finished_again_at_exit(place):
    output = place.run(
        IMPORTS,
        """
        import wave
        def add(sound):
            with scope(): sound.writeframes(b"ab")
        def main():
            with wave.open(file, "wb") as sound:
                sound.setparams((1, 1, 8000, 0, "NONE", ""))
                add(sound); add(sound)
        file = open("a.wav", "wb")
        main()
        """,
    )
    assert output == ("", "") and (place.folder / "a.wav").read_bytes().endswith(b"abab")


@in_script
def test_importing_torch_in_a_block_leaves_a_quiet_exit(place):
    assert place.run(IMPORTS, "with scope(): import torch") == ("", "")


@in_script
def test_a_script_that_only_imports_polars_exits(place):
    assert place.run(IMPORTS, "import polars") == ("", "")


@in_script
def test_at_exit_variables_are_finalised_while_their_libraries_are_whole(place):
    output = place.run(
        """
        import afresh, json
        class Results:
            def __del__(self): print(json.dumps([1]))
        with afresh.gpu_scope(quiet=True):
            results = Results()
        """
    )
    assert output == ("[1]\n", "")


def test_signals_stay_blocked_as_the_block_leaves_them(place):
    source = """
    import signal
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGWINCH})
    with scope():
        signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGUSR2})
    assert signal.pthread_sigmask(signal.SIG_SETMASK, ()) == {signal.SIGUSR2}
    """
    place.run(IMPORTS, source)
