"""Rows per second at batch 32 on in-memory images: the CPU feeder beside its peers.

Every contender gives shuffled (images, labels) as PyTorch tensors, except the two marked as giving
DLPack or NumPy arrays. The loop does nothing with them. Rounds are interleaved, and each figure is
a contender's best epoch.
"""

import os
import time
import warnings

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, TensorDataset

import afresh

BATCH = 32
ROUNDS = 7
LIMIT_S = 0.5
IMAGES = [
    ((60_000, 28, 28), "uint8"),
    ((50_000, 32, 32, 3), "uint8"),
    ((8_192, 128, 128, 3), "uint8"),
    ((1_024, 3, 224, 224), "float32"),
]


class WholeBatches(Dataset):
    """The quickest way found to use a DataLoader: one index_select an array, and no collation."""

    def __init__(self, *tensors):
        self.tensors = tensors

    def __len__(self):
        return len(self.tensors[0])

    def __getitem__(self, rows):
        rows = torch.as_tensor(rows)
        return tuple(tensor.index_select(0, rows) for tensor in self.tensors)


class Fancy:
    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __iter__(self):
        order = np.random.permutation(len(self.images))
        for start in range(0, len(order), BATCH):
            rows = order[start : start + BATCH]
            yield self.images[rows], self.labels[rows]


def worker_settings():
    yield {"num_workers": 0}
    for workers in sorted({2, min(len(os.sched_getaffinity(0)), 8)}):
        yield {"num_workers": workers, "persistent_workers": True, "prefetch_factor": 8}


def contenders(images, labels):
    """Each line of the table, with the settings that are tried for it."""
    tensors = torch.from_numpy(images), torch.from_numpy(labels)
    rows, batches = TensorDataset(*tensors), WholeBatches(*tensors)
    sampler = BatchSampler(RandomSampler(batches), BATCH, drop_last=False)
    feeder = afresh.feed(images, labels, batch_size=BATCH, device="cpu")
    return {
        "DataLoader, row by row": [
            DataLoader(rows, BATCH, shuffle=True, **setting) for setting in worker_settings()
        ],
        "DataLoader, whole batches": [
            DataLoader(batches, None, sampler=sampler, **setting) for setting in worker_settings()
        ],
        "fancy indexing (NumPy)": [Fancy(images, labels)],
        "feed (DLPack)": [feeder],
        "feed.tensors('torch')": [feeder.tensors("torch")],
    }


def rows_per_second(batches, rows):
    """Over an epoch, or as much of one as fits the time limit."""
    started = time.perf_counter()
    for count, (_images, _labels) in enumerate(batches, 1):
        if count % 16 == 0 and time.perf_counter() - started > LIMIT_S:
            rows = min(rows, count * BATCH)
            break
    return rows / (time.perf_counter() - started)


def compare(shape, dtype):
    images, labels = np.ones(shape, dtype), np.arange(shape[0])
    lines = contenders(images, labels)
    for settings in lines.values():
        if len(settings) > 1:  # the first try of each pays for starting its workers
            tried = [max(rows_per_second(each, shape[0]) for _ in range(2)) for each in settings]
            settings[:] = [settings[np.argmax(tried)]]
    rates = dict.fromkeys(lines, 0.0)
    for _ in range(ROUNDS):
        for name, (batches,) in lines.items():
            rates[name] = max(rates[name], rows_per_second(batches, shape[0]))
    by_row, whole = rates["DataLoader, row by row"], rates["DataLoader, whole batches"]
    print(f"\n{f'{shape} {dtype}':44}{'rows/s':>12}{'GB/s':>7}{'x by row':>10}{'x best':>8}")
    for name, rate in rates.items():
        workers = getattr(lines[name][0], "num_workers", None)
        label = name if workers is None else f"{name}, {workers} workers"
        speed = rate * images[0].nbytes / 1e9
        ratios = f"{rate / by_row:10.1f}{rate / max(by_row, whole):8.1f}"
        print(f"  {label:42}{rate:12,.0f}{speed:7.1f}{ratios}", flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")
    print(f"{len(os.sched_getaffinity(0))} CPUs, PyTorch {torch.__version__}")
    for case in IMAGES:
        compare(*case)
