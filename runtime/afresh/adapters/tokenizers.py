"""Hugging Face's tokenizers. Their saved form leaves out `encode_special_tokens`."""

from typing import Any

import tokenizers

from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import with_public_attributes


def _splitting_special_tokens(saved: str) -> Any:
    tokenizer = tokenizers.Tokenizer.from_str(saved)
    tokenizer.encode_special_tokens = True
    return tokenizer


class Tokenizers(Adapter):
    module = "tokenizers"

    def handles(self, cls: type) -> bool:
        return cls is tokenizers.Tokenizer

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if not getattr(obj, "encode_special_tokens", False):
            return None
        return with_public_attributes(obj, (_splitting_special_tokens, (obj.to_str(),)))


ADAPTER = Tokenizers()
