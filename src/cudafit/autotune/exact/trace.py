"""One run of a model on padded inputs, with a rule applied to each PyTorch function that it calls."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cudafit.autotune.exact.approximate import mark_in_proportion, run_approximately
from cudafit.autotune.exact.canvas import Canvas, cropped
from cudafit.autotune.exact.inputs import Inputs
from cudafit.autotune.exact.nested import leaves, mapped
from cudafit.autotune.exact.operations import RULES, Call
from cudafit.autotune.exact.refusal import InexactError, MisfitError, NoRuleError

# A graph would replay what these once read from the device, or drew on the host.
_READS = frozenset(
    ("__bool__", "__float__", "__index__", "__int__", "cpu", "item", "nonzero", "numpy", "tolist")
)
_MAY_TRANSFER = frozenset(("as_tensor", "asarray", "cuda", "new_tensor", "tensor", "to", "type", "type_as"))
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_NOT_THE_MODELS = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__))
_PLAIN = (Tensor, int, float, str, type(None))


class Trace(TorchFunctionMode):  # type: ignore[misc]
    """With `approximate`, an operation without a rule is noted in `refusal`, and runs on zero padding."""

    def __init__(self, model: nn.Module, canvas: Canvas, approximate: bool) -> None:
        super().__init__()
        self.canvas = canvas
        self.refusal: InexactError | None = None
        self.replayable = True
        self._model, self._approximate = model, approximate
        self._misfit: MisfitError | None = None
        self._output: Any = None

    def run(self, inputs: Inputs) -> None:
        """`inputs` are padded already."""
        ledger = self.canvas.ledger
        try:
            for image in inputs.images:
                self.canvas.mark(image, [()] * (image.dim() - 2) + [(ledger.height,), (ledger.width,)])
            if scripted := any(isinstance(each, torch.jit.ScriptModule) for each in self._model.modules()):
                self._refuse("TorchScript", "hides its operations")
            with self:
                self._output = self._model(*inputs.args, **inputs.kwargs)
            if scripted:
                mark_in_proportion(self.canvas, self._output)
        finally:
            ledger.is_open = False
        # The model may have caught them.
        if stop := self._misfit or (None if self._approximate else self.refusal):
            raise stop
        for each in leaves(self._output):
            if not isinstance(each, _PLAIN):
                self._refuse(type(each).__name__, "is returned, and tensors inside it cannot be cropped")
            try:
                self.canvas.require_current(each)
            except NoRuleError as reason:
                self._refuse("the result", str(reason))

    def result(self, values: Sequence[Any]) -> Any:
        """The output at the true lengths `values`, in memory of its own."""
        ledger = self.canvas.ledger

        def finished(each: Any) -> Any:
            if not isinstance(each, Tensor):
                return ledger.resolved(each, values)
            axes = self.canvas.axes(each)
            return cropped(each, axes, ledger.resolved(axes, values)).clone()

        return mapped(self._output, finished)

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, operands = getattr(function, "__name__", ""), list(leaves((args, kwargs)))
        result = self._apply(function, name, args, kwargs or {}, operands)
        if name in _READS or (name in _MAY_TRANSFER and _transfers(operands[name == "new_tensor" :], result)):
            self.replayable = False
        return result

    def _apply(
        self, function: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: Any, operands: list[Any]
    ) -> Any:
        canvas = self.canvas
        has_image = any(canvas.is_padded(each) or canvas.is_left_over(each) for each in operands)
        if not has_image and not any(map(canvas.ledger.owns, operands)):
            return function(*args, **kwargs)
        # A property arrives as its getter.
        name = (function.__self__.__name__ if name == "__get__" else name).strip("_")  # type: ignore[attr-defined]
        kwargs = {_NUMPY_NAMES.get(key, key): value for key, value in kwargs.items()}
        if not args and "input" in kwargs:
            args = (kwargs.pop("input"),)
        call = Call(canvas, function, name, args, kwargs)
        try:
            for each in operands:
                canvas.require_current(each)
            if name not in RULES or kwargs.get("out") is not None:
                raise NoRuleError
            if call.in_place:
                return canvas.write(call.input, lambda: RULES[name](call))
            return RULES[name](call)
        except NoRuleError as reason:
            if not has_image and not self.refusal:
                return call.run()
            self._refuse(name, str(reason))
            return run_approximately(call)
        except MisfitError:
            self._misfit = MisfitError(name, self._place())
            raise self._misfit from None

    def _refuse(self, operation: str, reason: str) -> None:
        self.refusal = self.refusal or InexactError(f"{operation}{self._place()} {reason}", operation)
        if not self._approximate:
            raise self.refusal from None

    def _place(self) -> str:
        """The innermost module and line of the model that are running."""
        names = {id(module): name for name, module in self._model.named_modules()}
        module = line = ""
        frame = inspect.currentframe()
        while frame and frame.f_code is not Trace.run.__code__:
            owner = frame.f_locals.get("self")
            if not module and id(owner) in names:
                module = f"{names[id(owner)]}, a {type(owner).__name__}".removeprefix(", ")
            if not line and not frame.f_code.co_filename.startswith(_NOT_THE_MODELS):
                line = f", at {frame.f_code.co_filename}:{frame.f_lineno}"
            frame = frame.f_back
        return f" (in {module}{line})" if module else ""


def _transfers(operands: Sequence[Any], result: object) -> bool:
    """A capture fails on that, and a failed capture can leave PyTorch's allocator and generator unusable."""
    source = operands[0].device if operands and isinstance(operands[0], Tensor) else None
    return isinstance(result, Tensor) and result.device != (source or torch.device("cpu"))
