import pytest

from client import Kernel


@pytest.fixture
def start_kernel(tmp_path):
    """Starts kernels in the test's own folder, and always stops them."""
    started = []

    def start(**options):
        started.append(Kernel(tmp_path, **options))
        return started[-1]

    yield start
    for kernel in started:
        kernel.stop()


@pytest.fixture
def kernel(start_kernel):
    return start_kernel()
