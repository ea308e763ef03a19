"""What a new user meets first: the doctor, and the first cell."""

import ast
import json
import os
import subprocess
import sys

from hardware.harness import JAX_ON_CUDA, assert_back_to, check, expect, record

ASK = """
import torch
answers = [
    torch.cuda.is_available(),
    torch.cuda.device_count(),
    torch.cuda.get_device_name(),
    torch.cuda.get_device_capability(),
    repr(torch.cuda.get_device_properties(0)),
    torch.cuda.get_device_properties(0).total_memory,
    torch.cuda.is_bf16_supported(),
]
"""


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


@check(setup=None)
def there_is_a_card(gpu):
    """Nothing else is tried if this fails."""
    record(name=gpu.name(), mib_in_use=gpu.used() >> 20, cpus=len(os.sched_getaffinity(0)))


@check(setup=None)
def the_doctor_finds_no_problem(gpu):
    baseline = gpu.used()
    done = python("-m", "afresh", "doctor", "--json")
    findings = json.loads(done.stdout)["findings"]
    record(notes=[finding["text"] for finding in findings if finding["verdict"] == "note"])
    problems = [finding["text"] for finding in findings if finding["verdict"] == "problem"]
    of_jax = [text for text in problems if text.startswith("JAX") and "use the card" in text]
    expect("JAX can use the card", of_jax, [], lack=JAX_ON_CUDA)
    assert problems == of_jax and done.returncode == bool(problems), problems
    [reset] = (finding for finding in findings if finding["topic"] == "reset")
    assert reset["verdict"] == "ok", reset
    assert gpu.seconds_until_free(baseline) is not None


@check(setup="")
def the_first_cell_stays_clean(notebook, gpu):
    baseline = gpu.used()
    plain = ast.literal_eval(python("-c", f"{ASK}print(answers)").stdout)
    assert plain[0] and gpu.seconds_until_free(baseline) is not None
    notebook.run(ASK)
    assert notebook.value("answers") == plain
    assert notebook.value("afresh.status()['why_not_clean']") is None
    assert gpu.seconds_until_free(baseline) is not None
    notebook.run("data = np.ones((1 << 19, 1024), 'float32')")
    notebook.run("""
        model = torch.nn.Linear(1024, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model(torch.from_numpy(data[:64]).cuda()).mean().backward()
        optimizer.step()
    """)
    assert gpu.used() > baseline
    report = notebook.reset()
    record(bytes_copied=report["copied"], said=report["headline"])
    assert_back_to(baseline, gpu)
    assert report["copied"] < 8 << 20  # Python's caches, and none of the 2 GiB


@check()
def is_a_cpu_backward_clean(notebook, gpu):
    """Either way, a reset must lead to a context that can use the card."""
    notebook.run("torch.ones(2, requires_grad=True).sum().backward()")
    record(why_not_clean=notebook.value("afresh.status()['why_not_clean']"))
    notebook.reset()
    assert notebook.value("torch.arange(3).cuda().tolist()") == [0, 1, 2]
