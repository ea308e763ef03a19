import signal

import pytest

pytest.register_assert_rewrite("frameworks")

from client import ROOT, Kernel, afresh_spec, corpus_python  # noqa: E402
from programs import PLACES, Place  # noqa: E402

# A shell's `&` and nohup ignore these, and so would every program that a test starts and signals.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture
def start_kernel(tmp_path):
    """Starts kernels in the test's own folder, and always stops them."""
    started = []

    def start(**options):
        started.append(Kernel(tmp_path, **options))
        return started[-1]

    yield start
    for kernel in started:
        kernel.stop(now=True)


@pytest.fixture
def kernel(start_kernel):
    return start_kernel()


@pytest.fixture
def corpus_kernel(start_kernel):
    """For the libraries that only the corpus's environment has."""
    spec = afresh_spec()
    spec["argv"][0] = corpus_python()
    return start_kernel(spec=spec, env={"PYTHONPATH": str(ROOT / "runtime")})


@pytest.fixture(params=PLACES)
def place(request, tmp_path):
    """For only some, use `@pytest.mark.parametrize("place", [...], indirect=True)`."""
    yield (place := Place(request.param, tmp_path))
    place.stop()
