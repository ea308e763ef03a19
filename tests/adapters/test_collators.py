"""Hugging Face's collators, which draw masks from a generator of their own."""

import pytest

SET_UP = """
import afresh, tokenizers, torch, transformers
words = tokenizers.models.WordLevel({f"w{n}": n for n in range(50)}, "w0")
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=tokenizers.Tokenizer(words), mask_token="w1", pad_token="w2"
)
rows = [list(range(3, 50))]
def make(): return transformers.DataCollatorForLanguageModeling(tokenizer, seed=1)
def draw(collator): return collator(rows)["input_ids"].tolist()
def in_a_worker(collator):
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    loader = torch.utils.data.DataLoader(rows, collate_fn=collator, **options)
    return [batch["input_ids"].tolist() for batch in loader]
plain, collator = make(), make()
expected, drawn = [draw(plain) for _ in range(3)], [draw(collator)]
"""
IN_A_BLOCK = "with afresh.gpu_scope(): drawn.append(draw(collator))"


@pytest.mark.parametrize(
    ("place", "step"),
    [("script", IN_A_BLOCK), ("afresh", "%reset_gpu\ndrawn.append(draw(collator))")],
    ids=["block", "reset"],
    indirect=["place"],
)
def test_seeded_masks_go_on(place, step):
    checks = "assert drawn == expected != drawn[:1] * 3 and in_a_worker(collator) == drawn[:1]"
    place.run(SET_UP, step, step, checks)
