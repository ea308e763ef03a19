"""Compares notebooks on afresh, with resets, against the same on ipykernel, without.

Exits with 1 if a verdict is `named` or `silent`, or a notebook is broken without afresh.
"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from textwrap import indent

import corpus
import in_blocks
import oracle
from variants import QUICK, all_variants
from verdicts import VERDICTS, judge, worst


def judge_all(notebook, options):
    if options.blocks:
        return in_blocks.judge_all(notebook)
    variants = QUICK if options.quick else all_variants(notebook)
    return {variant: judge(notebook, variant) for variant in variants}


def evidence_of(runs):
    """Once for each verdict, since most variants that fail do so alike."""
    details = []
    for verdict in VERDICTS[1:]:
        if variants := [variant for variant, run in runs.items() if run.verdict == verdict]:
            details += [f"{variant}: {verdict}" for variant in variants]
            details.append(indent(runs[variants[-1]].evidence, "    "))
    return details


def examine(notebook, options):
    """Returns the library's verdict, and what there is to say about it."""
    began = time.monotonic()
    try:
        if options.verify:
            oracle.verify(notebook)
            verdict, details = "steady", []
        else:
            runs = judge_all(notebook, options)
            verdict, details = worst(runs.values()), evidence_of(runs)
    except oracle.BrokenNotebook as error:
        verdict, details = "broken", [f"Without afresh, {error}"]
    headline = f"{notebook.library}: {verdict} ({time.monotonic() - began:.0f} s)"
    return verdict, "\n".join([headline, *(indent(detail, "    ") for detail in details)])


def table(verdicts):
    areas = {}
    for notebook, verdict in verdicts.items():
        if verdict in VERDICTS:
            areas.setdefault(notebook.area.capitalize(), Counter())[verdict] += 1
    areas["All"] = sum(areas.values(), Counter())
    rows = [["Area", "Libraries", *map(str.capitalize, VERDICTS)]]
    rows += [[area, n.total(), *(n[verdict] for verdict in VERDICTS)] for area, n in areas.items()]
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="libraries or areas; all by default")
    parser.add_argument(
        "--quick", action="store_true", help="only a reset at every boundary, early and late"
    )
    parser.add_argument(
        "--blocks", action="store_true", help="as scripts, with each cell in a gpu_scope"
    )
    parser.add_argument("--jobs", type=int, default=1, help="libraries at a time")
    parser.add_argument(
        "--verify", action="store_true", help="only check that ipykernel gives the same twice"
    )
    options = parser.parse_args()

    notebooks = corpus.notebooks()
    if unknown := set(options.names) - {name for each in notebooks for name in each.names}:
        parser.error(f"no such library or area: {', '.join(sorted(unknown))}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if options.names:
        notebooks = [each for each in notebooks if each.names & set(options.names)]

    verdicts = {}
    with ProcessPoolExecutor(options.jobs) as pool:
        results = pool.map(partial(examine, options=options), notebooks)
        for notebook, (verdict, text) in zip(notebooks, results, strict=True):
            verdicts[notebook] = verdict
            print(text, flush=True)
    print()
    for verdict in (*VERDICTS[1:], "broken"):
        if libraries := [each.library for each in notebooks if verdicts[each] == verdict]:
            print(f"{verdict}: {', '.join(libraries)}")
    if not options.verify:
        print(f"\n{table(verdicts)}")
    return int(not {"named", "silent", "broken"}.isdisjoint(verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
