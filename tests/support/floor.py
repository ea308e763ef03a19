"""The steps that no reset can do without, each timed alone in a clean context."""

import statistics

STEPS = """
def time_steps():
    import os, time
    from afresh import _native
    from afresh.pickling.census import Heap
    from afresh.pickling.names import Names
    from afresh.process.forking import ANY_CHILD
    heap, marks = Heap(Names()), [time.perf_counter()]
    heap.walk([], [], [])
    marks.append(time.perf_counter())
    if (pid := _native.fork_unnoticed(False)) == 0:
        os._exit(0)
    marks.append(time.perf_counter())
    os.waitpid(pid, ANY_CHILD)
    marks.append(time.perf_counter())
    heap.census.clear()
    return [later - earlier for earlier, later in zip(marks, marks[1:])]
"""


def floor_of_a_reset(kernel):
    """Returns seconds, and their parts in words. The two forks are the context and its snapshot."""
    kernel.run(STEPS)
    runs = [kernel.value("time_steps()") for _ in range(5)]
    census, fork, end = map(statistics.median, zip(*runs, strict=True))
    parts = f"a census {census:.3f} s, two forks of {fork:.3f} s, an exit {end:.3f} s"
    return census + 2 * fork + end, parts
