"""%reset_gpu --check."""

from afresh import _native
from afresh.compiled import toolkit
from afresh.trials.api import isolated


class CheckFailed(RuntimeError):
    def _render_traceback_(self) -> list[str]:
        return f"CheckFailed: {self}".splitlines()


def _check_each_device() -> list[tuple[bool, str]]:
    count = _native.count_devices()
    number = _native.load_cudnn(toolkit.require_library("cudnn"))
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    verdicts = []
    for ordinal in range(count):
        label = f"cuda:{ordinal}"
        try:
            label += f" ({_native.open_device(ordinal)[0]})"
            _native.check_device(ordinal)
        except (RuntimeError, MemoryError) as error:
            verdicts.append((False, f"{label} failed the check: {error}."))
        else:
            proof = f"a convolution on cuDNN {major}.{rest // 100} matched the CPU's"
            verdicts.append((True, f"{label} is healthy: {proof}."))
    return verdicts


def check(*, quiet: bool) -> None:
    """Tries each visible GPU in a throwaway context, which has ended by the time this returns."""
    try:
        verdicts = isolated(_check_each_device)()
    except RuntimeError as error:
        raise CheckFailed(f"the GPU could not be checked: {error}") from None
    text = "\n".join(line for _, line in verdicts)
    if not verdicts or not all(passed for passed, _ in verdicts):
        raise CheckFailed(text or "CUDA sees no GPU")
    if not quiet:
        print(text)
