"""Experiments on NVIDIA's driver, without afresh. Each prints its answer; check.py runs them.

These have never run on a GPU.
"""

import ctypes
import multiprocessing
import os
import signal
import time
from contextlib import contextmanager, suppress
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

from driver import GIB, Gpu, succeed

NOBODY = 65534
PR_SET_DUMPABLE = 4


def kill(pid):
    os.kill(pid, signal.SIGKILL)


@contextmanager
def in_new_interpreter(subject, *arguments):
    """Runs subject(pipe, *arguments), and gives its pid and the first thing that it sends."""
    processes = multiprocessing.get_context("spawn")
    ours, theirs = processes.Pipe()
    process = processes.Process(target=subject, args=(theirs, *arguments))
    process.start()
    theirs.close()
    try:
        assert ours.poll(120), f"{subject.__name__} did not answer"
        yield process.pid, ours.recv()
    finally:
        ours.close()  # which ends any fork of it that waits in linger()
        process.kill()
        process.join()


def linger(pipe):
    with suppress(EOFError):
        pipe.recv()
    os._exit(0)


def in_fork(function):
    """The exit code of a fork that returns function()."""
    if (pid := os.fork()) == 0:
        code = 255
        try:
            code = function()
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def start_cuda():
    """Takes 1 GiB of the device. Returns libcuda and the seconds that each step took."""
    cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    seconds = {
        "cuInit": timed(lambda: succeed(cuda.cuInit(0))),
        "context": timed(lambda: succeed(cuda.cuDevicePrimaryCtxRetain(byref(context), 0))),
    }
    succeed(cuda.cuCtxSetCurrent(context))
    succeed(cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(GIB)))
    return cuda, seconds


def timed(function):
    start = time.monotonic()
    function()
    return round(time.monotonic() - start, 3)


def close_device_files():
    for descriptor in os.listdir("/proc/self/fd"):
        if os.path.realpath(f"/proc/self/fd/{descriptor}").startswith("/dev/nvidia"):
            os.close(int(descriptor))


def unmap_device_files():
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "/dev/nvidia" in line:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            ctypes.CDLL(None).munmap(c_void_p(start), c_size_t(end - start))


def leave_a_fork(pipe, steps):
    cuda, _ = start_cuda()
    pinned = c_void_p()
    succeed(cuda.cuMemHostAlloc(byref(pinned), c_size_t(1 << 20), 0))
    ctypes.memset(pinned, 7, 1 << 20)
    if os.fork() == 0:
        for step in steps:
            step()
        pipe.send(in_fork(lambda: ctypes.string_at(pinned, 1)[0]) == 7)
    linger(pipe)


def what_must_a_fork_let_go_of(gpu):
    baseline = gpu.used()
    for steps in [], [close_device_files], [close_device_files, unmap_device_files]:
        with in_new_interpreter(leave_a_fork, steps) as (pid, reads_pinned):
            kill(pid)
            returned = gpu.seconds_until_free(baseline) is not None
        print([step.__name__ for step in steps], f"{returned=} {reads_pinned=}")
        assert gpu.seconds_until_free(baseline) is not None


def time_start_up(pipe):
    import torch

    _, seconds = start_cuda()
    images = torch.ones(8, 8, 64, 64, device="cuda")
    seconds["first cuDNN call"] = timed(lambda: torch.conv2d(images, images[..., :3, :3]).cpu())
    pipe.send(seconds)
    linger(pipe)


def how_long_does_the_driver_take(gpu):
    baseline = gpu.used()
    for _ in range(3):
        with in_new_interpreter(time_start_up) as (pid, seconds):
            kill(pid)
            print("Seconds:", seconds, "release:", gpu.seconds_until_free(baseline))


def fork_after_nvml(pipe):
    Gpu().used()
    cuda_works = in_fork(lambda: start_cuda()[0].cuCtxSynchronize()) == 0
    nvml_works = in_fork(lambda: Gpu().used() < 0) == 0
    start_cuda()
    pipe.send(f"In a fork after NVML: {cuda_works=} {nvml_works=}")
    linger(pipe)


def does_nvml_survive_forks_and_know_our_pids(gpu):
    with in_new_interpreter(fork_after_nvml) as (pid, answer):
        print(answer)
        print(f"The process is {pid} here; NVML lists {gpu.pids()}")


def checkpoint_own_child(pipe):
    if os.geteuid() == 0:
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)  # as a user's own process is
    ours, theirs = multiprocessing.Pipe()
    if (child := os.fork()) == 0:
        ours.close()
        start_cuda()
        theirs.send("ready")
        linger(theirs)
    theirs.close()
    ours.recv()
    cuda, gpu, steps = ctypes.CDLL("libcuda.so.1"), Gpu(), []
    succeed(cuda.cuInit(0))
    for step in "Lock", "Checkpoint", "Restore", "Unlock":
        start = time.monotonic()
        status = getattr(cuda, f"cuCheckpointProcess{step}")(child, (ctypes.c_uint64 * 8)())
        seconds = time.monotonic() - start
        steps.append(f"{step}: status {status}, {seconds:.2f} s, {gpu.used() >> 20} MiB in use")
    kill(child)
    pipe.send(steps)


def can_a_user_checkpoint_their_child(gpu):
    with in_new_interpreter(checkpoint_own_child) as (_, steps):
        print(*steps, sep="\n")


QUESTIONS = [
    what_must_a_fork_let_go_of,
    how_long_does_the_driver_take,
    does_nvml_survive_forks_and_know_our_pids,
    can_a_user_checkpoint_their_child,
]
