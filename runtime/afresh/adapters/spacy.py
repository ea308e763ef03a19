"""spaCy. Spans and tokens refuse to be pickled, and other objects' pickles leave parts out."""

import copyreg
import operator
from typing import Any

from spacy.matcher import Matcher
from spacy.tokenizer import Tokenizer
from spacy.tokens import Span, Token
from spacy.vocab import Vocab

from afresh.plugins.api import Adapter, Carry, Reduced

_LEFT_OUT = {Matcher: "_filter", Tokenizer: "faster_heuristics"}
_OF_A_WORD = "flags", "lower", "shape", "prefix", "suffix"  # the rest are in its lookups


def _span(doc: Any, start: int, end: int, ids: tuple[int, int, int], vectors: Any) -> Any:
    label, kb_id, span_id = ids
    return Span(doc, start, end, label, *vectors, kb_id=kb_id, span_id=span_id)


def _token(doc: Any, index: int) -> Any:
    return doc[index]


def _set_field(obj: Any, field: tuple[str, Any]) -> None:
    setattr(obj, *field)


def _fill_vocabulary(vocabulary: Any, words: list[tuple[int, ...]]) -> None:
    for word, *values in words:
        lexeme = vocabulary[word]
        for name, value in zip(_OF_A_WORD, values, strict=True):
            setattr(lexeme, name, value)


class Spacy(Adapter):
    module = "spacy.tokens"

    def handles(self, cls: type) -> bool:
        return cls in (Span, Token, Vocab, *_LEFT_OUT)

    def reduce(self, obj: Any, carry: Carry) -> Reduced:
        if (cls := type(obj)) is Token:
            return _token, (obj.doc, obj.i)
        if cls is Vocab:  # its pickle would work out anew, for instance, which are stop words
            words = sorted(map(operator.attrgetter("orth", *_OF_A_WORD), obj))
            return *copyreg.dispatch_table[cls](obj), words, None, None, _fill_vocabulary
        if name := _LEFT_OUT.get(cls):
            return *obj.__reduce__()[:2], (name, getattr(obj, name)), None, None, _set_field
        ids, vectors = (obj.label, obj.kb_id, obj.id), (obj._vector, obj._vector_norm)
        return _span, (obj.doc, obj.start, obj.end, ids, vectors)


ADAPTER = Spacy()
