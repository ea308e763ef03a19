"""%%c without a GPU."""

import shutil
import stat
import subprocess

import pytest

from native_support import c_cell, error_of, own_cache, shared_kernel

TYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float16 float32 float64 complex64 complex128"
)


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    with shared_kernel(tmp_path_factory.mktemp("c cells é")) as kernel:
        yield kernel


def test_arrays_are_lent_without_a_copy_and_the_context_stays_clean(notebook):
    notebook.run(
        "X = np.arange(24.).reshape(2, 3, 4); V = X[::-1, :, ::2]; k = np.int32(3); r = 0.5"
    )
    body = """
        afresh_array v = afresh_get("V", AFRESH_FLOAT64, AFRESH_WRITE | AFRESH_STRIDED);
        int64_t *facts = afresh_new("facts", AFRESH_INT64, 2, (int64_t[]){2, v.ndim}).data;
        for (int i = 0; i < v.ndim; i++)
            facts[i] = v.shape[i], facts[v.ndim + i] = v.strides[i];
        ((double *)v.data)[v.strides[0] + v.strides[2]] = -1;
        afresh_set_int("address", (int64_t)v.data);
        afresh_set_double("product", afresh_get_int("k") * afresh_get_double("r"));
        printf("%d elements", (int)v.size);
    """
    assert notebook.run(c_cell(body)).stdout == "12 elements"
    assert notebook.status()["clean"]
    assert notebook.value("address == V.ctypes.data")
    notebook.reset()
    assert notebook.value("facts.tolist(), product") == ([[2, 3, 2], [-12, 4, 2]], 1.5)
    assert notebook.value("float(X[0, 0, 2])") == -1


def test_every_type_goes_both_ways(notebook):
    body = "".join(
        f'afresh_new("a_{name}", AFRESH_{name.upper()}, 0, NULL);'
        f'if (afresh_get("a_{name}", AFRESH_ANY, 0).type != AFRESH_{name.upper()}) return 1;'
        for name in TYPES.split()
    )
    notebook.run(c_cell(body))
    assert all(notebook.value(f"a_{name}.dtype.name") == name for name in TYPES.split())


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("b'abc'", (3, 97)),
        ("np.zeros((0, 4), 'uint8')", (0, -1)),
        ("np.full((3, 1), 7, 'uint8').T", (3, 7)),
        ("np.memmap('mapped', 'uint8', 'w+', shape=5)", (5, 0)),
        ("Lender(np.arange(9, dtype='uint8')[2:])", (7, 2)),
    ],
)
def test_other_kinds_of_array(notebook, value, expected):
    notebook.run(f"""
class Lender:
    def __init__(self, array): self.array = array
    def __dlpack__(self, stream=None): return self.array.__dlpack__()
    def __dlpack_device__(self): return 1, 0
A = {value}""")
    body = """afresh_array a = afresh_get("A", AFRESH_UINT8, AFRESH_READ);
        afresh_set_int("size", a.size);
        afresh_set_int("first", a.size ? *(uint8_t *)a.data : -1);"""
    notebook.run(c_cell(body))
    assert notebook.value("size, first") == expected
    notebook.run("del A")


@pytest.mark.parametrize(
    ("value", "error"),
    [
        ("np.zeros(3)", "TypeError: A holds float64, and the cell asked for float32"),
        ("np.array([None])", "TypeError: A holds Python objects"),
        ("np.array(['a'])", "TypeError: A holds str32, which afresh.h has no type for"),
        ("np.zeros(3, '>f4')", "TypeError: A is not in this machine's byte order"),
        ("np.zeros((3, 2), 'f4').T", "ValueError: A is not contiguous"),
        ("np.frombuffer(bytes(8), 'f4')", "ValueError: A is read-only"),
        ("np.zeros(9, 'u1')[1:].view('f4')", "ValueError: A is not aligned"),
        ("[1.0]", "TypeError: A is a list, not an array"),
    ],
)
def test_an_array_that_does_not_suit_ends_the_cell(notebook, value, error):
    notebook.run(f"A = {value}")
    cell = c_cell('afresh_get("A", AFRESH_FLOAT32, AFRESH_WRITE); abort();')
    assert error_of(notebook, cell).startswith(error)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ('afresh_get_int("absent");', "NameError: name 'absent' is not defined"),
        ('afresh_get_int("np");', "TypeError: np is a module, not an integer"),
        ('afresh_set_int("a b", 1);', "ValueError: 'a b' cannot be the name"),
        ('afresh_new("a", AFRESH_INT8, 1, &(int64_t){-1});', "ValueError: negative dimensions"),
        ('afresh_new("a", AFRESH_INT8, -1, NULL);', "RuntimeError: afresh_new needs a shape"),
        ('afresh_fail("%d%% \\xff", 5);', "RuntimeError: 5% \ufffd"),
        ("return 3;", "RuntimeError: the cell ended with status 3"),
        ("exit(4);", "RuntimeError: the cell ended with status 4"),
    ],
)
def test_failures_are_exceptions_in_the_same_context(notebook, body, error):
    pid = notebook.value("os.getpid()")
    assert error_of(notebook, c_cell(body)).startswith(error)
    assert notebook.value("os.getpid()") == pid


def test_compile_and_link_errors_point_at_the_cells_lines(notebook):
    for _ in range(2):
        result = notebook.execute("%%c\nint main(void)\n{\n    return nope;\n}")
        assert result.ename == "CompileError"
        assert f"Cell In[{result.reply['execution_count']}], line 4: error" in result.traceback
        assert "return nope;" in result.traceback
    unlinked = error_of(notebook, "%%c\nint nope(void);\nint main(void) { return nope(); }")
    assert "line 3: undefined reference to `nope'" in unlinked
    assert "no main function" in error_of(notebook, "%%c\nint helper;")
    assert "-lno_such_library" in error_of(notebook, c_cell("", "-lno_such_library"))
    assert "built nothing" in error_of(notebook, c_cell("", "-fsyntax-only"))


def test_each_run_has_its_own_statics_and_names(notebook):
    cell = c_cell(
        'printf("%d %d", ++runs, step());', before="int runs; int step(void) { return 9; }"
    )
    assert [notebook.run(cell).stdout for _ in range(2)] == ["1 9", "1 9"]
    assert "cell.so" not in notebook.value("open('/proc/self/maps').read()")


def test_flags_headers_and_libraries(notebook):
    folder = notebook.folder
    (folder / "my lib").mkdir()
    (folder / "seven.c").write_text("int seven(void) { return 7; }")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "seven.c", "-o", "my lib/libseven.so"], cwd=folder, check=True
    )
    notebook.run("scale = 2")
    flags = "-DSCALE={scale} -L'my lib' -lseven other.c  # a comment"
    before = '#include "my header.h"\nint seven(void); extern int other;'
    cell = c_cell('printf("%d", SCALE * seven() + OFFSET + other);', flags, before)
    for offset, other in (100, 1000), (200, 1000), (200, 2000):
        for name, text in (
            ("my header.h", f"#define OFFSET {offset}"),
            ("other.c", f"int other = {other};"),
        ):
            if not (folder / name).exists() or (folder / name).read_text() != text:
                (folder / name).write_text(text)
        assert notebook.run(cell).stdout == str(14 + offset + other)


def test_builds_are_cached_across_resets_and_kernels(start_kernel, tmp_path):
    compiler, log = tmp_path / "counting-cc", tmp_path / "compilations"
    compiler.write_text(f'#!/bin/sh\necho >> "{log}"\nexec cc "$@"\n')
    compiler.chmod(0o700)
    env = own_cache(tmp_path) | {"CC": str(compiler)}
    kernel, cell = start_kernel(env=env), c_cell('int unused; puts("ran");')
    kernel.run(cell)
    kernel.reset()
    for result in kernel.run(cell), start_kernel(env=env).run(cell):
        assert result.stdout == "ran\n"
        assert "line 6: warning: unused variable" in result.stderr
    assert log.read_text() == "\n"

    cache = tmp_path / "cache/afresh/cells"
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-5000])
    assert kernel.run(cell).stdout == "ran\n"
    cache.chmod(0o777)
    assert "must be yours alone" in error_of(kernel, cell)
    kernel.run("%env CC=no-such-cc")
    assert "the C compiler 'no-such-cc' was not found" in error_of(kernel, cell)


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_clang_serves_too(notebook):
    notebook.run("%env CC=clang")
    try:
        result = notebook.run(c_cell('puts("ran"); exit(0);'))
        assert (result.stdout, result.stderr) == ("ran\n", "")
        assert "line 6: error" in error_of(notebook, c_cell("nope;"))
    finally:
        notebook.run("del os.environ['CC']")


@pytest.mark.parametrize(
    "loop", ["for (;;);", "for (;;) sleep(1000);", 'for (;;) afresh_set_int("i", 1);']
)
def test_an_interrupt_stops_an_endless_loop(notebook, loop):
    pid = notebook.value("os.getpid()")
    request = notebook.send(c_cell(f'puts("started"); {loop}', before="#include <unistd.h>"))
    notebook.wait_for_output(request, "started")
    notebook.manager.interrupt_kernel()
    assert notebook.collect(request).ename == "KeyboardInterrupt"
    assert notebook.value("os.getpid()") == pid


def test_a_cell_with_threads_stops_itself(notebook):
    body = """puts("started");
        #pragma omp parallel num_threads(2)
        while (!afresh_interrupted());
        puts("stopped");"""
    for _ in range(2):
        request = notebook.send(c_cell(body, "-fopenmp"))
        notebook.wait_for_output(request, "started")
        notebook.manager.interrupt_kernel()
        result = notebook.collect(request)
        assert (result.ename, "stopped" in result.stdout) == ("KeyboardInterrupt", True)


@pytest.mark.parametrize("fault", ["*(volatile int *)0 = 1;", "abort();"])
def test_a_crash_loses_no_data(notebook, fault):
    notebook.run("data = np.arange(1000)")
    write = '*(int64_t *)afresh_get("data", AFRESH_INT64, AFRESH_WRITE).data = 99;'
    assert error_of(notebook, c_cell(write + fault)).startswith("ContextDied")
    assert notebook.value("int(data.sum())") == 499500
    notebook.run(c_cell(write))
    assert notebook.value("int(data[0])") == 99


def test_a_rebuilt_library_is_loaded_anew(notebook):
    for answer in "12":
        source = f"int answer(void) {{ return {answer}; }}".encode()
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", "libanswer.so"]
        subprocess.run(command, input=source, cwd=notebook.folder, check=True)
        cell = c_cell('printf("%d", answer());', "-L. -lanswer", "int answer(void);")
        assert notebook.run(cell).stdout == answer


def test_a_cell_leaves_pythons_arithmetic_alone(notebook):
    notebook.run("tiny, three = 1e-310, 3.0")
    notebook.run(c_cell("fesetround(FE_UPWARD);", "-Ofast", "#include <fenv.h>"))
    assert notebook.value("tiny * 1.0 > 0, 1 / three == 1 / 3") == (True, True)


def test_a_file_that_is_left_open_is_flushed(start_kernel, tmp_path):
    kernel = start_kernel(env=own_cache(tmp_path))
    kernel.run(c_cell('fputs("rows", fopen("left.txt", "w"));'))
    assert (kernel.folder / "left.txt").read_text() == "rows"


def test_a_language_flag_and_a_void_main(notebook):
    assert notebook.run(c_cell('puts("hello");', "-x c")).stdout == "hello\n"
    assert "return type of" in notebook.execute("%%c\nvoid main(void) {}").traceback


def test_c_output_keeps_its_place_after_a_c_cell(kernel):
    kernel.run(c_cell(""))
    cell = "import ctypes\nfor text in b'ab', b'c': ctypes.CDLL(None).printf(text); print(end='|')"
    assert kernel.run(cell).stdout == "ab|c|"
