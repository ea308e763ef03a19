"""A training notebook that never resets, beside ipykernel."""

from client import ipykernel_spec
from measure import ratio, running, seconds, spread

CELLS = [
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
    *["epoch()"] * 3,
]


def run_cells(kernel):
    for cell in CELLS:
        kernel.run(cell)


def main():
    specs = {"afresh": None, "ipykernel": ipykernel_spec()}
    times = {name: [] for name in specs}
    for turn in range(7):
        for name in sorted(specs, reverse=turn % 2):
            with running(specs[name]) as kernel:
                times[name].append(seconds(run_cells, kernel))
    print("A PyTorch notebook with no reset (goal: within 2% of ipykernel)")
    for name, runs in times.items():
        print(f"  {name:10} {spread(runs)}, {ratio(runs, times['ipykernel']) - 1:+.1%}")


if __name__ == "__main__":
    main()
