"""The wrapper that pads to a bucket, runs, and crops."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

try:
    import torch
    from torch import Tensor, nn
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "Bucketed needs PyTorch 2.4 or later, which is not installed.", name="torch"
    ) from missing

from cudafit.autotune.exact.canvas import Canvas
from cudafit.autotune.exact.check import compare_with_bare, default_tolerance
from cudafit.autotune.exact.inputs import Inputs
from cudafit.autotune.exact.lengths import Size
from cudafit.autotune.exact.refusal import InexactError, InexactWarning, MisfitError
from cudafit.autotune.exact.replay import Graphs
from cudafit.autotune.exact.trace import Trace
from cudafit.autotune.plans import PlanLike, as_plan


class Bucketed(nn.Module):  # type: ignore[misc]
    """Gives the bare model's result, while its convolutions see only the plan's shapes. For inference.

    A model that cannot be kept exact raises InexactError, unless `allow_inexact` is set. `tolerance` is the
    relative L2 error that the comparison on first use accepts. `unpadded_calls` counts the inputs that the
    bare model answered, such as those larger than every bucket.
    """

    def __init__(
        self,
        model: nn.Module,
        plan: PlanLike,
        *,
        allow_inexact: bool = False,
        graphs: bool = True,
        tolerance: float | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"Bucketed wraps a torch.nn.Module, not a {type(model).__name__}.")
        super().__init__()
        # What torch.compile made would hide the operations.
        self.model = getattr(model, "_orig_mod", model)
        self.plan = as_plan(plan)
        self.training = model.training
        self.unpadded_calls = 0
        self._allow_inexact, self._tolerance = allow_inexact, tolerance
        self._graphs = Graphs() if graphs else None
        self._checked: set[str] = set()
        self._warned = False

    @property
    def graph_count(self) -> int:
        return len(self._graphs or ())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inputs = Inputs(args, kwargs)
        bucket = self.plan.bucket_for(*inputs.size)
        with torch.no_grad():
            try:
                if bucket is not None:
                    return self._run_padded(inputs, bucket)
            except MisfitError:
                pass
            except InexactError as refusal:
                advice = "Call .eval() first" if self.model.training else "Wrap only the part before that"
                raise InexactError(
                    f"Bucketed cannot keep this model exact: {refusal}. "
                    f"{advice}, or pass allow_inexact=True to accept other results.",
                    refusal.operation,
                ) from None
            self.unpadded_calls += 1
            return self.model(*args, **kwargs)

    def warm_up(self, *args: Any, **kwargs: Any) -> Bucketed:
        """Pays every bucket's first cost now. The arguments are an example call, of any size.

        Without them it uses one image with the channels of the first convolution.
        """
        example = Inputs(args if args or kwargs else (self._blank_image(),), kwargs)
        for bucket in self.plan.buckets:
            inputs = example.resized(bucket)
            self(*inputs.args, **inputs.kwargs)
        return self

    def _run_padded(self, inputs: Inputs, bucket: Size) -> Any:
        tolerance = default_tolerance(inputs) if self._tolerance is None else self._tolerance
        if (switches := inputs.switches) not in self._checked:
            try:
                compare_with_bare(self.model, inputs, bucket, tolerance)
            except InexactError as refusal:
                self._accept(refusal)
            self._checked.add(switches)
        if self._graphs is not None:
            for result in self._graphs.run(self.model, inputs, bucket, self._allow_inexact, tolerance):
                return result
        trace = Trace(self.model, Canvas(inputs.size, bucket), self._allow_inexact)
        trace.run(inputs.resized(bucket))
        if trace.refusal:
            self._accept(trace.refusal)
        return trace.result(trace.canvas.ledger.values)

    def _accept(self, refusal: InexactError) -> None:
        if not self._allow_inexact:
            raise refusal
        if not self._warned:
            self._warned = True
            warnings.warn(f"Bucketed changes this model's results: {refusal}.", InexactWarning, stacklevel=2)

    def _blank_image(self) -> Tensor:
        for module in self.model.modules():
            if isinstance(module, nn.Conv2d):
                return module.weight.new_zeros(1, module.in_channels, 1, 1)
        raise TypeError("This model has no Conv2d to tell its channels from. Give warm_up an example input.")

    def _apply(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """`to`, `half` and the like: old graphs would keep the old weights on the GPU."""
        self._graphs = None if self._graphs is None else Graphs()
        return super()._apply(function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """The model's attributes show through, so that it can replace a backbone."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "model":
                raise
            return getattr(self.model, name)
