"""What a block leaves behind, in a script, on ipykernel and on afresh."""

import subprocess
import sys

import pytest

in_script = pytest.mark.parametrize("place", ["script"], indirect=True)
in_kernels = pytest.mark.parametrize("place", ["ipykernel", "afresh"], indirect=True)

IMPORTS = """
import afresh, contextlib, io, os, sys
import numpy as np
scope = lambda **options: afresh.gpu_scope(quiet=True, **options)
@contextlib.contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind}")
"""


def test_variables_locals_and_self_are_as_the_block_left_them(place):
    place.run(
        IMPORTS,
        """
        X, pid, gone = np.zeros(1 << 20), os.getpid(), 1
        view, address = X[5:8], X.ctypes.data
        with afresh.gpu_scope():
            X[6] = 2
            inner = os.getpid()
            del gone
            class Made:
                def twice(self): return 2 * X[6]
        assert inner != pid == os.getpid() and "gone" not in globals()
        assert view.tolist() == [0, 2, 0] and X.ctypes.data == address and Made().twice() == 4
        """,
        """
        import pandas as pd
        class Experiment:
            def __init__(self): self.scores = pd.DataFrame({"score": [0.0] * 3})
            def run(self, log):
                for fold in range(3):
                    with scope():
                        self.scores.loc[fold, "score"] = fold + 0.5
                        log.append(best := fold)
                return best
        def main():
            experiment, log = Experiment(), []
            assert experiment.run(log) == 2 and log == [0, 1, 2]
            assert experiment.scores["score"].tolist() == [0.5, 1.5, 2.5]
        main()
        """,
        """
        space = {"scope": scope, "n": 1}
        exec("with scope(): n += 1; m = 5", space)
        assert (space["n"], space["m"]) == (2, 5)
        """,
    )


def test_the_process_and_its_libraries_are_as_the_block_left_them(place):
    (place.folder / "settings.py").write_text("print('imported'); LIMIT = 1")
    stdout, _ = place.run(
        IMPORTS,
        """
        import logging, random, signal
        random.seed(1); np.random.seed(1)
        expected = [(random.random(), np.random.rand()) for _ in range(3)]
        random.seed(1); np.random.seed(1)
        drawn = []
        for _ in range(3):
            with scope(): drawn.append((random.random(), np.random.rand()))
        assert drawn == expected
        signal.setitimer(signal.ITIMER_REAL, 1000)
        with scope():
            import colorsys, settings
            settings.LIMIT = 2
            os.mkdir("inner"); os.chdir("inner"); os.environ["SET_INSIDE"] = "1"
            logging.getLogger("mine").setLevel(5)
            np.set_printoptions(precision=2)
            assert signal.getitimer(signal.ITIMER_REAL)[0] > 0
        assert signal.setitimer(signal.ITIMER_REAL, 0)[0] > 0
        import settings
        assert settings.LIMIT == 2 and colorsys is sys.modules["colorsys"]
        assert os.getcwd().endswith("inner") and os.environ["SET_INSIDE"] == "1"
        assert logging.getLogger("mine").level == 5 and np.get_printoptions()["precision"] == 2
        """,
    )
    assert stdout == "imported\n"


def test_files_and_connections_around_a_block_go_on(place):
    place.run(
        IMPORTS,
        """
        import csv, socket, sqlite3
        def main():
            open("in.txt", "w").write("".join(f"{n}\\n" for n in range(5000)))
            ours, theirs = socket.socketpair()
            database = sqlite3.connect("scores.db")
            database.execute("create table scores (n)")
            with open("out.csv", "w", newline="") as out, open("in.txt") as lines:
                rows = csv.writer(out)
                for line in lines:
                    rows.writerow(["before", int(line)])
                    with scope():
                        skipped = [next(lines) for _ in range(2499)]
                        rows.writerow(["inside", int(skipped[-1])])
                        ours.send(b"x")
                        with database: database.execute("insert into scores values (1)")
                        log = open("log.txt", "a"); log.write("inside ")
                    log.write("after "); log.close()
            assert out.closed and lines.closed
            assert open("out.csv").read() == "before,0\\ninside,2499\\nbefore,2500\\ninside,4999\\n"
            assert open("log.txt").read() == "inside after " * 2
            ours.send(b"y")
            assert theirs.recv(9) == b"xxy"
            assert database.execute("select count(*) from scores").fetchone() == (2,)
            database.close()
        main()
        """,
        """
        with contextlib.redirect_stdout(io.StringIO()) as caught:
            print("a")
            with scope(): print("b")
            print("c")
        assert caught.getvalue() == "a\\nb\\nc\\n"
        """,
    )


def test_descriptors_and_locks_are_neither_lost_nor_leaked(place):
    place.run(
        IMPORTS,
        """
        import fcntl, subprocess, tempfile
        def is_locked():
            program = "import fcntl; fcntl.lockf(open('out', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
            return subprocess.run([sys.executable, "-Sc", program], capture_output=True).returncode
        def main():
            reading, writing = os.pipe()
            with open("out", "w+") as out, open("log", "a") as log:
                fcntl.lockf(out, fcntl.LOCK_EX)
                counts = set()
                for turn in range(3):
                    with scope():
                        print(turn, file=out); log.write("ab"); os.write(writing, b"x")
                    counts.add(len(os.listdir("/proc/self/fd")))
                assert len(counts) == 1 and log.tell() == 6 and is_locked()
                assert out.tell() == 6 and out.seek(0) == 0 and out.read() == "0\\n1\\n2\\n"
            mapped = np.memmap("mapped", mode="w+", shape=2)
            with scope():
                number, path = tempfile.mkstemp(dir=".")
                mapped[0] = 1
                os.write(number, b"a")
            mapped[1] = 2
            assert open("mapped", "rb").read() == bytes([1, 2])
            os.write(writing, b"y"); os.write(number, b"b")
            assert os.read(reading, 9) == b"xxxy" and open(path).read() == "ab" and not is_locked()
        main()
        """,
    )


@pytest.mark.parametrize("place", ["script"], indirect=True)
@pytest.mark.skipif(sys.version_info >= (3, 14), reason="they no longer pickle, so are released")
def test_iterators_that_wrap_others(place):
    place.run(
        IMPORTS,
        """
        from itertools import accumulate, dropwhile, groupby, islice
        def main(block):
            sums, rest, seen = accumulate([1, 2, 3, 4]), dropwhile(bool, [1, 0, 1, 2]), []
            next(sums)
            with block(): seen += next(sums), next(rest)
            for count in 1, 9:
                for key, group in islice(groupby("aabbbAcd", str.lower), 9):
                    with block(): seen += key, list(islice(group, count))
                    seen += islice(group, 1)
            return seen, list(sums), list(rest)
        assert main(scope) == main(contextlib.nullcontext)
        """,
    )


@pytest.mark.parametrize("place", ["ipykernel", "afresh"], indirect=True)
def test_in_a_script_that_a_magic_runs(place):
    source = "import afresh\nscore = 0\nwith afresh.gpu_scope(quiet=True):\n  print(score := 1)\n"
    (place.folder / "job.py").write_text(f"{source}print(score)")
    assert place.run("%%capture caught\n%run job.py", "print(caught.stdout)")[0] == "1\n1\n\n"
    place.run("with afresh.gpu_scope():\n    %load_ext autoreload", "%autoreload 2")


def test_each_object_is_finalised_once(place):
    stdout, _ = place.run(
        IMPORTS,
        """
        import tempfile
        class Loud:
            def __init__(self, name): self.name = name
            def __del__(self): print("freed", self.name)
        def main():
            old = Loud("old")
            with scope():
                old, new, folder = None, Loud("new"), tempfile.TemporaryDirectory()
            print("after")
            assert os.path.isdir(folder.name)
            return folder.name
        assert not os.path.exists(main())
        """,
    )
    assert stdout == "freed old\nafter\nfreed new\n"


def test_what_cannot_cross_is_named_and_explains_itself(place):
    _, stderr = place.run(
        IMPORTS,
        """
        import zlib
        def main():
            bound = None
            with afresh.gpu_scope():
                fresh, bound, score = zlib.compressobj(), zlib.compressobj(), 1
            assert score == 1
            with raises(afresh.ReleasedError, "bound was released by the gpu_scope at line"):
                bound.flush()
            with raises((NameError, afresh.ReleasedError)):
                fresh.flush()
        main()
        with raises(afresh.ResetError, "its iterator rows"):
            for _ in enumerate(rows := (n for n, _ in zip(range(5), [zlib.compressobj()] * 5))):
                with scope(): skipped = next(rows)
        assert skipped == 1
        class Awkward(Exception): pass
        with raises(Awkward, "the text"), scope():
            error = Awkward("the text"); error.part = zlib.compressobj()
            raise error
        """,
    )
    assert "Released: " in stderr and "fresh" in stderr and "%%on_reset" not in stderr


def test_a_released_name_says_what_has_happened(place):
    cells = IMPORTS + "import zlib\nwith scope(): packer = zlib.compressobj()\n", "packer.flush()"
    if place.name == "script":
        shown = place.start("".join(cells)).communicate()[1]
    else:
        place.run(cells[0])
        shown = place.kernel.execute(cells[1]).traceback
    assert "name 'packer' is not defined: it was released by the gpu_scope at line" in shown


@pytest.mark.parametrize("length", [3, 2_000_000])  # the larger is rehearsed in a fork of its own
def test_a_value_that_will_not_load_takes_nothing_with_it(place, length):
    _, stderr = place.run(
        IMPORTS,
        f"""
        import zlib
        def refuse(how):
            return os.abort() if how == "crash" else 1 / 0
        class Brittle:
            def __init__(self, how): self.how, self.handle = how, zlib.compressobj()
            def __reduce__(self): return refuse, (self.how,)
        X, log = np.zeros({length}), []
        with scope():
            X += 1; log.append(1)
            raising, crashing = Brittle("raise"), Brittle("crash")
        assert (X == 1).all() and log == [1]
        assert "raising" not in globals() and "crashing" not in globals()
        """,
    )
    assert "ZeroDivisionError" in stderr and "crashing" in stderr


def test_a_library_whose_import_starts_a_thread_stays_in_the_block(place):
    (folder := place.folder / "site-packages").mkdir()
    (folder / "busy.py").write_text(
        "import threading, time\n"
        "threading.Thread(target=time.sleep, args=(999,), daemon=True).start()"
    )
    place.run(
        IMPORTS,
        """
        sys.path.append(os.path.abspath("site-packages"))
        for turn in range(2):
            with scope():
                import busy, colorsys
                inner = os.getpid()
            assert "busy" not in sys.modules and inner != os.getpid() and colorsys.ONE_THIRD
        """,
    )


@pytest.mark.parametrize("place", ["script"], indirect=True)
def test_the_pools_of_arrow_joblib_and_blas_are_no_obstacle(place):
    place.run(
        IMPORTS,
        """
        import pandas as pd
        pd.DataFrame(np.ones((500, 500)) @ np.ones((500, 500))).add_prefix("c").to_parquet("a.pq")
        before = pd.read_parquet("a.pq")
        import joblib
        joblib.Parallel(2)(map(joblib.delayed(abs), range(4)))
        with scope():
            total = (pd.read_parquet("a.pq").to_numpy() @ before.to_numpy()).max()
        assert total == 500**3
        """,
    )


@pytest.mark.parametrize("place", ["script", "afresh"], indirect=True)
def test_native_threads_do_not_make_python_notice_the_fork(place):
    place.run(
        IMPORTS,
        """
        import pyarrow as pa, pyarrow.compute
        pa.table({"a": range(100_000)}).group_by("a").aggregate([])
        assert len(os.listdir("/proc/self/task")) > 1
        cache = {"kept": 1}
        os.register_at_fork(after_in_child=cache.clear)
        def main():
            with scope():
                cache["rows"] = len(pa.table({"a": [1, 1, 2]}).group_by("a").aggregate([]))
        main()
        assert cache == {"kept": 1, "rows": 2}
        """,
    )


@pytest.mark.parametrize("place", ["ipykernel"], indirect=True)
def test_what_an_at_fork_handler_makes_is_not_taken_for_what_had_its_address(place):
    place.run(
        IMPORTS,
        """
        texts = [b"old" * n for n in range(50, 150)]
        def renew_in_place():
            for index in range(len(texts)):
                texts[index] = None
                texts[index] = b"new" * (50 + index)
        os.register_at_fork(after_in_child=renew_in_place)
        with scope():
            seen = hash(tuple(texts))
        assert hash(tuple(texts)) == seen
        """,
    )


@pytest.mark.parametrize("place", ["ipykernel"], indirect=True)
def test_an_at_fork_handler_may_free_what_the_block_has_kept(place):
    place.run(
        IMPORTS,
        """
        class Token: pass
        holder, moved = [Token()], []
        address, is_block = id(holder[0]), True
        def after_fork():
            (moved if is_block else []).append(holder.pop())
        def after_first():
            global is_block
            is_block = False
        os.register_at_fork(after_in_child=after_fork, after_in_parent=after_first)
        with scope():
            holder.append(moved.pop())
            done = True
        assert done and id(holder[0]) == address
        """,
    )


@pytest.mark.parametrize("place", ["script"], indirect=True)
def test_in_an_optuna_objective(place):
    place.run(
        IMPORTS,
        """
        import optuna
        def study(block, storage):
            def objective(trial):
                with block():
                    x = trial.suggest_float("x", -1, 1)
                    trial.report(x, 0); trial.set_user_attr("twice", 2 * x)
                    if trial.number == 2: raise optuna.TrialPruned
                    return x * x
            sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=2)
            made = optuna.create_study(storage=storage, sampler=sampler)
            made.optimize(objective, n_trials=4, show_progress_bar=True)
            fields = "state", "value", "params", "user_attrs", "intermediate_values"
            return [getattr(trial, field) for trial in made.trials for field in fields]
        expected = study(contextlib.nullcontext, None)
        assert study(scope, None) == expected
        assert study(scope, "sqlite:///study.db") == expected
        """,
    )


@pytest.mark.parametrize("place", ["afresh"], indirect=True)
def test_a_reset_afterwards_has_what_blocks_have_made(place):
    place.run(
        IMPORTS + "X, items = np.zeros(1 << 20), [[1], [2]]",
        """
        def main():
            global late
            items[0] = {"made": "since the host"}
            with scope():
                import fractions
                X[0], late, fractions.MARK = 1, fractions.Fraction(1, 3), 2
                items[1].append(3)
        main()
        import threading, time
        threading.Thread(target=time.sleep, args=(999,), daemon=True).start()
        %reset_gpu --quiet
        assert X[0] == 1 and items == [{"made": "since the host"}, [2, 3]] and late * 3 == 1
        assert sys.modules["fractions"].MARK == 2
        assert afresh.status()["last_reset"]["copied"] < 2 << 20
        """,
    )


def test_a_warning_is_shown_as_often_as_plain_python_shows_it(place):
    place.run(
        IMPORTS,
        """
        import warnings
        class Own(UserWarning): pass
        def count(manager):
            shown = []
            warnings.resetwarnings()
            warnings.showwarning = lambda message, *rest: shown.append(str(message))
            for turn in range(4):
                with manager():
                    warnings.warn("each", Own)
                    warnings.warn(f"half {turn // 2}")
                    if turn == 2:
                        warnings.simplefilter("ignore", BytesWarning)
            return shown
        expected = count(contextlib.nullcontext)
        assert expected == ["each", "half 0", "half 1", "each", "half 1"]
        assert count(scope) == expected
        """,
    )


def test_an_attribute_error_keeps_its_object_or_says_that_it_has_not(place):
    place.run(
        IMPORTS,
        """
        import socket
        def missing_from(make):
            try:
                with scope():
                    make().missing
            except AttributeError as error:
                assert error.name == "missing"
                return error.obj
        settings = {"rate": 1}
        assert missing_from(lambda: settings) is settings and missing_from(lambda: [2]) == [2]
        with raises(afresh.ReleasedError, "an object of class socket"):
            missing_from(socket.socket).close()
        """,
    )


JOBLIB = """
import afresh, joblib, numpy as np, os
def total(): return sum(joblib.Parallel(2)(map(joblib.delayed(np.sum), [np.ones(1 << 18)] * 3)))
"""


@pytest.mark.parametrize("before", ["", "total()"], ids=["unused", "used"])
def test_joblibs_workers_leave_no_litter_and_no_complaint(before):
    program = f"""{JOBLIB}{before}
for _ in range(2):
    with afresh.gpu_scope(quiet=True):
        assert total() == 3 << 18
        pid = os.getpid()
    assert not [name for name in os.listdir("/dev/shm") if f"-{{pid}}-" in name.replace("_", "-")]
{before}"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_new_variables_are_in_the_order_in_which_the_block_made_them(place):
    place.run(
        IMPORTS,
        """
        shared = [1]
        with scope():
            v_new = np.zeros(3)
            v_old = shared
            v_number = 2
            v_again = v_new
            v_module = os
        assert [name[2:] for name in globals() if name[:2] == "v_"] == (
            "new old number again module".split()
        )
        """,
    )
