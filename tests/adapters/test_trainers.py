"""Trainers that are kept through a reset: on the CPU beside ipykernel, and on a simulated card."""

from typing import NamedTuple

import pytest

from client import ROOT, Kernel, afresh_spec, corpus_python, ipykernel_spec
from frameworks import reset
from simulated import CONTEXT_SIZE, MIB, SimulatedCard

pytestmark = pytest.mark.timeout(300)

SET_UP = """
import glob, accelerate, lightning, peft, torch, transformers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

has_card = torch.cuda.is_available()

def begin():
    accelerate.state.AcceleratorState._reset_state(True)
    accelerate.state.GradientState._reset_state()
    transformers.set_seed(0)

def logged(folder, tag):
    files = sorted(glob.glob(f"{folder}/**/events.*", recursive=True))
    logs = [EventAccumulator(file).Reload() for file in files]
    scalars = [log.Scalars(tag) for log in logs if tag in log.Tags()["scalars"]]
    return [(event.step, event.value) for events in scalars for event in events]

def describe(model, optimizer):
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    assert {*weights} <= {*model.parameters()}
    moments = [tensor for state in optimizer.state.values() for tensor in state.values()]
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    tensors = *model.parameters(), *moments, *gradients
    return [(str(tensor.device), tensor.detach().cpu().numpy().tobytes()) for tensor in tensors]

def language_model():
    sizes = dict(vocab_size=16, n_positions=4, n_embd=8, n_layer=1, n_head=1)
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))

def trainer_of(model, folder):
    options = TrainingArguments(
        folder, max_steps=3, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        learning_rate=0.1, logging_steps=1, report_to="tensorboard", save_strategy="no",
    )
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(16, (12, 4))]
    return Trainer(model, options, train_dataset=rows)

class Regression(lightning.LightningModule):
    def __init__(self, rate):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 1))

    def training_step(self, batch, _):
        self.log("loss", loss := self.net(batch).square().mean(), on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.rate)
"""
HUGGING_FACE = """
model = peft.get_peft_model(language_model(), peft.LoraConfig(r=2, fan_in_fan_out=True))
trainer = trainer_of(model, {folder!r})"""
ACCELERATE = """
accelerator = accelerate.Accelerator(
    gradient_accumulation_steps=2, mixed_precision="fp16" if has_card else "bf16",
    log_with="tensorboard", project_dir={folder!r},
)
accelerator.init_trackers("run")
model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 1))
optimizer = torch.optim.Adam(model.parameters(), 0.1)
model, optimizer, loader, schedule = accelerator.prepare(
    model, optimizer, DataLoader(torch.randn(10, 4), 2, shuffle=True),
    torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9),
)"""
THREE_BATCHES = """
for _, batch in zip(range(3), loader):  # which stops in the middle of an accumulation
    with accelerator.accumulate(model):
        accelerator.backward(loss := model(batch).square().mean())
        optimizer.step(), schedule.step(), optimizer.zero_grad()
    accelerator.log({"loss": loss.item()}, step=accelerator.step)"""
LIGHTNING = """
model, loader = Regression(0.1), DataLoader(torch.randn(6, 4), 2, shuffle=True)
trainer = lightning.Trainer(default_root_dir={folder!r}, max_epochs=0, log_every_n_steps=1)"""
ONE_EPOCH = """
trainer.fit_loop.max_epochs += 1
trainer.fit(model, loader)
model.to(trainer.strategy.root_device)  # which it has left"""


class Recipe(NamedTuple):
    start: str
    train: str  # logs three losses
    name: str  # the one to keep
    optimizer: str
    tag: str
    link: str  # that the library's own pickling would cut


RECIPES = {
    "hugging_face": Recipe(
        HUGGING_FACE,
        "trainer.train()",
        "trainer",
        "trainer.optimizer",
        "train/loss",
        "vars(trainer.accelerator.state) is accelerate.state.AcceleratorState._shared_state",
    ),
    "accelerate": Recipe(
        ACCELERATE,
        THREE_BATCHES,
        "accelerator",
        "optimizer",
        "loss",
        "vars(optimizer.gradient_state) is accelerate.state.GradientState._shared_state",
    ),
    "lightning": Recipe(
        LIGHTNING,
        ONE_EPOCH,
        "trainer",
        "trainer.optimizers[0]",
        "loss_step",
        "model.trainer is trainer",
    ),
}
BALLAST = 256 * MIB


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return SimulatedCard(tmp_path_factory.mktemp("card"))


@pytest.fixture(scope="module")
def kernels(tmp_path_factory, card):
    """Their imports are slow, so they run at once."""
    kinds = {
        "oracle": (ipykernel_spec(), {}),
        "cpu": (afresh_spec(), {}),
        "card": (afresh_spec(), card.env),
    }
    started = {}
    try:
        for name, (spec, env) in kinds.items():
            spec["argv"][0] = corpus_python()
            settings = env | {"PYTHONPATH": str(ROOT / "runtime")}
            started[name] = Kernel(tmp_path_factory.mktemp(name), spec=spec, env=settings)
        run_in_all(started.values(), SET_UP)
        yield started
    finally:
        for kernel in started.values():
            kernel.stop(now=True)


def run_in_all(kernels, cell):
    for kernel, request in [(kernel, kernel.send(cell)) for kernel in kernels]:
        result = kernel.collect(request)
        assert not result.ename, result.traceback


def start(name, *kernels):
    recipe = RECIPES[name]
    run_in_all(kernels, "trainer = accelerator = model = optimizer = loader = schedule = None")
    run_in_all(kernels, f"begin(){recipe.start.format(folder=name)}\n{recipe.train}")


def reset_without_loss(kernel, options):
    report = reset(kernel, options)
    assert not any(report[kind] for kind in ("stale", "left", "lost_parts")), report
    return set(report["released"])


@pytest.mark.parametrize("name", RECIPES)
def test_training_goes_on_as_on_ipykernel(kernels, name):
    recipe, oracle, on_cpu = RECIPES[name], kernels["oracle"], kernels["cpu"]
    start(name, oracle, on_cpu)
    assert not reset_without_loss(on_cpu, f"--keep {recipe.name}")
    run_in_all([oracle, on_cpu], recipe.train)
    results = f"logged({name!r}, {recipe.tag!r}), [w.tolist() for w in model.parameters()]"
    losses, weights = oracle.value(results)
    assert len(set(losses)) == 6
    assert on_cpu.value(results) == (losses, weights)


@pytest.mark.parametrize("name", RECIPES)
def test_the_card_is_emptied_and_all_returns_to_it(kernels, card, name):
    recipe, on_card = RECIPES[name], kernels["card"]
    describe = f"seen.append(describe(model, {recipe.optimizer}))"
    start(name, on_card)
    for option in "--keep", "--offload":
        on_card.run(f"ballast, seen = torch.empty({BALLAST}, dtype=bool, device='cuda'), []")
        on_card.run(describe)
        assert reset_without_loss(on_card, f"{option} {recipe.name}") == {"ballast"}
        [used] = card.used()
        assert used < CONTEXT_SIZE + BALLAST if option == "--keep" else used == 0
        on_card.run(f"{describe}\nassert {recipe.link}\n{recipe.train}")
        assert on_card.value("seen[0] == seen[1] and 'cuda:0' in dict(seen[0])")
    assert len(on_card.value(f"logged({name!r}, {recipe.tag!r})")) == 9
