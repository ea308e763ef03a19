"""Leaving a kernel alone, so that it makes a standby."""

import time

from client import wait_until

QUIET_S = 0.4  # the kernel takes a quarter of a second with no request for thinking


def standby_after_a_pause(kernel):
    time.sleep(QUIET_S)  # which is the stimulus: a request would end it
    return kernel.status()["standby_pid"]


def await_standby(kernel, other_than=None):
    def find():
        pid = standby_after_a_pause(kernel)
        return pid != other_than and pid

    return wait_until(find, "a standby")
