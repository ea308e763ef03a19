"""Re-fit loops on a real GPU, for check.py. This has never run on one."""

from driver import NOISE


def ten_folds_of_a_model_over_half_the_card(notebook, gpu):
    """Two such models cannot be on the card at once, so any fold that leaks fails the next."""
    baseline = gpu.used()
    notebook.run("""
        import torch
        from sklearn.model_selection import KFold

        X = np.random.default_rng(0).random((100, 1024), dtype="float32")
        scores = []
    """)
    notebook.run("""
        for train, val in KFold(10).split(X):
            rows = int(torch.cuda.mem_get_info()[1] * 0.55) // 4096
            model = torch.nn.Linear(1024, rows, bias=False, device="cuda")
            with torch.no_grad():
                scores.append(model(torch.from_numpy(X[val]).cuda()).square().mean())
            %reset_gpu --quiet
    """)
    assert notebook.value("[score.device.type for score in scores]") == ["cpu"] * 10
    assert gpu.used() - baseline <= NOISE


def a_sweep_survives_lack_of_memory_and_a_device_assert(notebook, gpu):
    baseline = gpu.used()
    notebook.run("""
        import torch

        def fit(trial):
            eighth = torch.cuda.mem_get_info()[1] // 8
            batch = torch.ones(trial["batch_size"] * eighth, dtype=torch.uint8, device="cuda")
            return batch[torch.tensor([trial["index"]], device="cuda")].item()

        trials = [(16, 0), (1, 1 << 50), (1, 0)]
        trials = [{"batch_size": size, "index": index} for size, index in trials]
        records = afresh.refit(fit, trials, retries=2, shrink="batch_size")
    """)
    assert notebook.value("records.values") == [1, None, 1]
    assert notebook.value("records[0].params['batch_size']") == 4
    assert "assert" in notebook.value("str(records[1].error)")
    assert notebook.value("records[0].gpu_peak > 2 * records[2].gpu_peak > 0")
    assert gpu.used() - baseline <= NOISE


CHECKS = [
    ten_folds_of_a_model_over_half_the_card,
    a_sweep_survives_lack_of_memory_and_a_device_assert,
]
