"""Compares the padded run with the bare model, for what the rules cannot see."""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from cudafit.autotune.exact.canvas import Canvas
from cudafit.autotune.exact.inputs import Inputs
from cudafit.autotune.exact.lengths import Size
from cudafit.autotune.exact.nested import leaves
from cudafit.autotune.exact.refusal import InexactError, MisfitError
from cudafit.autotune.exact.trace import Trace

# Enough padding to be left after a stride of 64. Steps of 32 keep the remainders that models depend on.
_MARGIN, _STEP = 64, 32
_SWITCHING = threading.RLock()


def compare_with_bare(model: nn.Module, inputs: Inputs, bucket: Size, tolerance: float) -> None:
    """Raises InexactError, or the model's own error if it rejects these inputs."""
    inputs = inputs.changed(_varied)
    try:
        cut = inputs.resized((_cut(inputs.size[0], bucket[0]), _cut(inputs.size[1], bucket[1])))
        _compare(model, cut, bucket, tolerance)
        return
    except InexactError:
        raise
    except Exception:
        # A model can reject that size in any way. More padding serves as well, at one more shape.
        pass
    with _untuned():
        try:
            _compare(model, inputs, (bucket[0] + _MARGIN, bucket[1] + _MARGIN), tolerance)
        except MisfitError as misfit:
            operation, place = misfit.args
            model(*inputs.args, **inputs.kwargs)
            raise InexactError(
                f"{operation}{place} needs sizes that padding changes, or that an earlier call had", operation
            ) from None


def _compare(model: nn.Module, inputs: Inputs, bucket: Size, tolerance: float) -> None:
    # What the model keeps from this other size then shows in the result. It may reject that size.
    with suppress(Exception):
        Trace(model, Canvas(bucket, bucket), approximate=False).run(inputs.resized(bucket))
    trace = Trace(model, Canvas(inputs.size, bucket), approximate=False)
    trace.run(inputs.resized(bucket))
    found = trace.result(trace.canvas.ledger.values)
    with _untuned():
        error = relative_error(found, model(*inputs.args, **inputs.kwargs))
    if not error <= tolerance:
        differs = "differs" if math.isinf(error) else f"has a relative error of {error:.2g}"
        raise InexactError(
            f"its padded result {differs}, so it is random, keeps something from one call for the next, "
            "or uses the image or its size outside PyTorch's functions "
            "(in an extension, or as in `range(height)` and `0.5 * height`)"
        )


def default_tolerance(inputs: Inputs) -> float:
    """Another shape means another algorithm, which rounds differently."""
    image = inputs.images[0]
    if image.dtype in (torch.float16, torch.bfloat16) or is_autocast(image):
        return 5e-2
    # cuDNN computes in TF32 by default, with 10 bits of precision.
    return 1e-2 if image.is_cuda else 1e-4


def is_autocast(tensor: Tensor) -> bool:
    return bool(torch.is_autocast_enabled(tensor.device.type))


def relative_error(found: Any, wanted: Any) -> float:
    """The largest relative L2 error of any tensor. It is infinite where shapes or other values differ."""
    found, wanted = list(leaves(found)), list(leaves(wanted))
    return max(map(_error, found, wanted), default=0.0) if len(found) == len(wanted) else math.inf


def _error(found: Any, wanted: Any) -> float:
    if not isinstance(found, Tensor) or not isinstance(wanted, Tensor):
        return 0.0 if type(found) is type(wanted) and found == wanted else math.inf
    if found.shape != wanted.shape:
        return math.inf
    if not wanted.is_floating_point():
        # Rounding can tip a near tie between two classes, so a few labels may differ.
        return max(0.0, float((found != wanted).sum()) / max(wanted.numel(), 1) - 1e-3)
    finite = wanted.isfinite()
    if not torch.equal(finite, found.isfinite()):
        return math.inf
    found, wanted = (each.double().where(finite, 0) for each in (found, wanted))
    return float((found - wanted).norm()) / max(float(wanted.norm()), sys.float_info.min)


def _cut(side: int, whole: int) -> int:
    while whole - side < _MARGIN and side - _STEP >= _MARGIN:
        side -= _STEP
    return side if whole - side >= _STEP else max(side - _STEP, side // 2, 1)


def _varied(image: Tensor) -> Tensor:
    """A blank image, as warm-ups use, would hide any fault."""
    if not image.is_floating_point() or not image.numel() or image.min() != image.max():
        return image.clone()
    noise = torch.rand(image.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return image.clone().copy_(noise)


@contextmanager
def _untuned() -> Iterator[None]:
    """For shapes that do not come again: tuning one takes a second. cuDNN would keep a bucket untuned."""
    with _SWITCHING:
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        try:
            yield
        finally:
            torch.backends.cudnn.benchmark = before
