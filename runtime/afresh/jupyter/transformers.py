"""IPython's input transformers, which need not tokenise a cell that is plainly Python."""

from IPython.core.inputtransformer2 import TransformerManager


def _may_be_special(line: str) -> bool:
    return "%" in line or "!" in line or "?" in line or line.lstrip().startswith((",", ";", "/"))


class Transformers(TransformerManager):
    def __init__(self) -> None:
        super().__init__()
        self._usual = list(self.token_transformers)

    def do_token_transforms(self, lines: list[str]) -> list[str]:
        if self.token_transformers == self._usual and not any(map(_may_be_special, lines)):
            return lines
        return list(super().do_token_transforms(lines))
