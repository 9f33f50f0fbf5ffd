"""Best guesses at what is padding, for users who accept a model that cannot be kept exact."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from cudafit.autotune.exact.canvas import Axis, Canvas
from cudafit.autotune.exact.lengths import padded, product
from cudafit.autotune.exact.nested import leaves, mapped
from cudafit.autotune.exact.operations import Call


def run_approximately(call: Call) -> Any:
    """A dimension of the result counts as padded if it is as long as a padded one of the operands."""
    canvas, known = call.canvas, list[Axis]()
    for each in leaves((call.args, call.kwargs)):
        if canvas.is_padded(each):
            known += filter(None, canvas.axes(each))
        elif canvas.ledger.owns(each):
            known.append((each,))

    def zeroed(each: Any) -> Any:
        return canvas.masked(each) if canvas.is_padded(each) and not call.in_place else padded(each)

    def marked(each: Any) -> Any:
        if not isinstance(each, Tensor) or canvas.is_padded(each):
            return each
        unused, axes = list(known), list[Axis]([()] * each.dim())
        # Of four dimensions, the first two are the batch and the channels, whatever their lengths.
        for dim in reversed(range(2 if each.dim() >= 4 else 0, each.dim())):
            if same := [
                index for index, axis in enumerate(unused) if padded(product(axis)) == each.shape[dim]
            ]:
                axes[dim] = unused.pop(same[-1])
        return canvas.mark(each, axes)

    args, kwargs = mapped((call.args, call.kwargs), zeroed)
    return mapped(call.function(*args, **kwargs), marked)


def mark_in_proportion(canvas: Canvas, output: Any) -> None:
    """For feature maps that were made out of sight."""
    for each in leaves(output):
        if isinstance(each, Tensor) and each.dim() == 4 and not canvas.is_padded(each):
            sides = zip((canvas.ledger.height, canvas.ledger.width), each.shape[2:], strict=True)
            shares = [((side * size + side.padded - 1) // side.padded,) for side, size in sides]
            canvas.mark(each, [(), (), *shares])
