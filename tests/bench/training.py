"""A training notebook that never resets, beside ipykernel."""

import statistics

from client import ipykernel_spec
from measure import running, seconds, spread

SET_UP = [
    "import numpy as np, torch\nfrom torch import nn",
    "X = np.random.default_rng(0).random((65_536, 1, 32, 32), dtype='float32')",
    "X -= X.mean()\ny = (X[:, 0, 0, 0] > 0).astype('int64')",
    """
torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(7200, 2))
optimizer = torch.optim.Adam(model.parameters())
def epoch():
    for step, rows in enumerate(np.arange(len(X)).reshape(-1, 64)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(torch.tensor(X[rows])), torch.tensor(y[rows]))
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(step, loss.item())
""",
]
EPOCHS = ["epoch()"] * 3
# Else whether malloc gives memory back at each step is chance, which moves an epoch by half.
STEADY_MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
TURNS = 12


def run_cell(kernel, cell):
    kernel.run(cell)
    kernel.run("pass")  # which waits for the snapshot after it


def one_turn(turn):
    """Cell by cell, since a shared machine drifts. Returns our times and theirs."""
    with running(env=STEADY_MALLOC) as ours, running(ipykernel_spec(), env=STEADY_MALLOC) as theirs:
        times = {ours: [], theirs: []}
        for number, cell in enumerate(SET_UP + EPOCHS):
            for kernel in (ours, theirs) if (turn + number) % 2 else (theirs, ours):
                times[kernel].append(seconds(run_cell, kernel, cell))
        return times[ours], times[theirs]


def report(title, turns, cells):
    ours, theirs = ([sum(times[cells]) for times in side] for side in zip(*turns, strict=True))
    gaps = [one / other - 1 for one, other in zip(ours, theirs, strict=True)]
    print(f"  {title}: afresh {spread(ours)}, ipykernel {spread(theirs)}")
    print(f"    turn by turn {statistics.median(gaps):+.1%} ({min(gaps):+.1%} to {max(gaps):+.1%})")


def main():
    turns = [one_turn(turn) for turn in range(TURNS)]
    print("A PyTorch notebook with no reset (goal: within 2% of ipykernel)")
    report("imports and preprocessing", turns, slice(len(SET_UP)))
    report("epochs", turns, slice(len(SET_UP), None))
    report("all", turns, slice(None))


if __name__ == "__main__":
    main()
