"""Libraries that train, in ranks, after the notebook has used them by itself."""

from frameworks import shared_kernel

notebook = shared_kernel("""
import afresh, torch
from accelerate import Accelerator
from transformers import Trainer, TrainingArguments

class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return {"loss": (self.weight * x).mean()}

rows = [{"x": float(n)} for n in range(8)]

def arguments():
    return TrainingArguments(
        "out", num_train_epochs=1, per_device_train_batch_size=4, optim="sgd", learning_rate=1,
        max_grad_norm=0, save_strategy="no", use_cpu=True,
    )

def fit(options=None):
    trainer = Trainer(Line(), options or arguments(), train_dataset=rows)
    return trainer.train().global_step, trainer.model.weight.item()
""")

ONE_STEP_ON_ALL_ROWS = [(1, -3.5)] * 2


def test_accelerate(notebook):
    notebook.run("""
alone = Accelerator(cpu=True)
def step():
    accelerator, model = Accelerator(cpu=True), Line()
    loader, optimizer = torch.utils.data.DataLoader(rows, 4), torch.optim.SGD(model.parameters(), 1)
    parallel, loader, optimizer = accelerator.prepare(model, loader, optimizer)
    for batch in loader:
        accelerator.backward(parallel(**batch)["loss"])
        optimizer.step()
    return len(loader), model.weight.item()""")
    assert notebook.value("afresh.launch(step, processes=2)") == ONE_STEP_ON_ALL_ROWS
    assert notebook.value("alone.num_processes") == 1
    result = notebook.execute("afresh.launch(lambda: alone.prepare(Line()), processes=2)")
    assert "Make it inside the function" in result.evalue


def test_the_trainer_with_arguments_from_inside_or_outside(notebook):
    notebook.run("options = arguments()\nalone = fit(options)")
    assert notebook.value("alone[0]") == 2
    for call in "fit", "fit, options":
        notebook.run(f"ranks = afresh.launch({call}, processes=2)")
        assert notebook.value("ranks") == ONE_STEP_ON_ALL_ROWS
    assert notebook.value("afresh.launch(lambda: options.process_index, processes=2)") == [0, 1]


def test_a_trainer_that_the_notebook_made_is_refused(notebook):
    notebook.run("trainer = Trainer(Line(), arguments(), train_dataset=rows)")
    result = notebook.execute("afresh.launch(trainer.train, processes=2)")
    assert "Make it inside the function" in result.evalue


def test_lightning_takes_the_ranks_for_torchruns(corpus_kernel):
    corpus_kernel.run("""
import afresh, lightning, torch, torch._dynamo

class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, x, _):
        return (self.weight * x).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1)

def trainer(devices):
    return lightning.Trainer(accelerator="cpu", devices=devices, max_epochs=1, barebones=True)

def fit(given=None):
    fitter, model = given or trainer(2), Line()
    fitter.fit(model, torch.utils.data.DataLoader(torch.arange(8.0), 4))
    return fitter.global_step, model.weight.item()

alone = trainer(1)""")
    assert corpus_kernel.value("afresh.launch(fit, processes=2)") == ONE_STEP_ON_ALL_ROWS
    result = corpus_kernel.execute("afresh.launch(fit, alone, processes=2)")
    assert "Make it inside the function" in result.evalue


def test_a_trainer_that_comes_back_has_its_model_and_no_share_of_the_data(notebook):
    notebook.run("""
def trained():
    (trainer := Trainer(Line(), arguments(), train_dataset=rows)).train()
    return trainer
returned = afresh.launch(trained, processes=2)[0]""")
    assert notebook.value("returned.model.weight.item(), returned.state.global_step") == (-3.5, 1)
    assert "Make a new one" in notebook.execute("returned.predict(rows)").evalue
    notebook.run("del returned")
