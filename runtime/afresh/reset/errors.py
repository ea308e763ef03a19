"""The error of a reset that did not happen."""

_SCOPE = """

    with afresh.gpu_scope():
        model = build_model()
        scores.append(fit(model))

"""
NO_KERNEL = (
    "nothing was reset, because afresh.reset_gpu needs the afresh kernel. In any Python, this "
    f"gives back the GPU memory that a block has used:{_SCOPE}"
    "In Jupyter you can also choose the kernel 'Python 3 (afresh)'."
)
CANNOT_RESUME = (
    "nothing was reset, because a reset cannot carry on from inside a function, a `with` block, an "
    "expression or a magic other than a plain %time or %%time. There, this gives back the GPU "
    f"memory that a block has used:{_SCOPE}"
    "Or put the reset on a line of its own at the top level of a cell, or in a `for`, `while`, "
    "`if` or `try` there. To give each call of a function a fresh context, use afresh.refit or "
    "afresh.isolated."
)


class ResetError(RuntimeError):
    """The reset did not happen, and nothing was lost."""

    def _render_traceback_(self) -> list[str]:
        return [f"ResetError: {self}"]
