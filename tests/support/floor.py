"""The steps that no reset can do without, each timed alone in a clean context."""

import statistics

STEPS = """
def time_steps():
    import os, time
    from afresh import _native
    from afresh.pickling.census import Heap
    from afresh.pickling.names import Names
    from afresh.process.forking import ANY_CHILD
    theirs, heap = Heap(Names(), is_receiver=True), Heap(Names())
    theirs.walk([], [], [])
    tally = theirs.census.tally(0, len(theirs.census))
    marks = [time.perf_counter()]
    heap.walk([], [], [])
    marks.append(time.perf_counter())
    heap.census.match(tally)
    heap.census.conclude(theirs.census.testify(heap.census.summon()), b"", b"")
    marks.append(time.perf_counter())
    if (pid := _native.fork_unnoticed(False)) == 0:
        os._exit(0)
    marks.append(time.perf_counter())
    os.waitpid(pid, ANY_CHILD)
    marks.append(time.perf_counter())
    heap.census.clear()
    theirs.census.clear()
    return [later - earlier for earlier, later in zip(marks, marks[1:])]
"""


def floor_of_a_reset(kernel, forks=2):
    """Returns seconds, and their parts in words. Two forks are the context and its snapshot."""
    kernel.run(STEPS)
    runs = [kernel.value("time_steps()") for _ in range(5)]
    census, comparison, fork, end = map(statistics.median, zip(*runs, strict=True))
    parts = f"a census {census:.3f} s, a comparison {comparison:.3f} s"
    parts += f", {forks} forks of {fork:.3f} s, an exit {end:.3f} s"
    return census + comparison + forks * fork + end, parts
