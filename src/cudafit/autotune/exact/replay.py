"""Keeps a model's CUDA graphs, and decides when one may stand in for the model."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn

from cudafit.autotune.exact import graph
from cudafit.autotune.exact.canvas import Canvas
from cudafit.autotune.exact.check import is_autocast, relative_error
from cudafit.autotune.exact.inputs import Inputs
from cudafit.autotune.exact.lengths import Size
from cudafit.autotune.exact.nested import leaves, mapped
from cudafit.autotune.exact.trace import Trace

MAX_GRAPHS = 256
_COMPARABLE = (Tensor, int, float, str, type(None))


class Graphs:
    """One for each bucket, and for each batch size, type and further argument that it is called with."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, graph.Graph] = {}
        self._recorders: dict[torch.device, graph.CudaRecorder] = {}
        self._lock = threading.Lock()
        self._given_up = False

    def __len__(self) -> int:
        return len(self._graphs)

    def __reduce__(self) -> tuple[type[Graphs], tuple[()]]:
        return Graphs, ()

    def run(
        self, model: nn.Module, inputs: Inputs, bucket: Size, approximate: bool, tolerance: float
    ) -> list[Any]:
        """The result in a list, which is empty if the model itself has to run."""
        if self._given_up or (key := _key(inputs, bucket)) is None:
            return []
        device = inputs.tensors[0].device
        with self._lock:
            if device not in self._recorders:
                self._recorders[device] = graph.CudaRecorder(device)
            self._recorders[device].take_turn()
            if found := self._graphs.get(key):
                if not found.holds_at(inputs.size):
                    return []
                result = found(inputs)
                # Asked only now, while the GPU is busy anyway.
                if found.state == graph.state_of(model):
                    return [result]
                self._graphs.clear()
                # A pool ends with its last graph.
                self._recorders = {device: graph.CudaRecorder(device)}
            if len(self._graphs) >= MAX_GRAPHS or any(map(graph.has_hooks, model.modules())):
                return []
            # Buffers that were made in inference mode could not be filled outside it.
            with torch.inference_mode(False), torch.no_grad():
                return [self._record(key, model, inputs, bucket, approximate, tolerance)]

    def _record(
        self,
        key: Hashable,
        model: nn.Module,
        inputs: Inputs,
        bucket: Size,
        approximate: bool,
        tolerance: float,
    ) -> Any:
        recorder, buffers = self._recorders[inputs.tensors[0].device], inputs.resized(bucket)
        warm = Trace(model, Canvas(inputs.size, bucket), approximate)
        state = graph.state_of(model)
        recorder.warm(lambda: warm.run(buffers))
        result = warm.result(warm.canvas.ledger.values)
        if not warm.replayable:
            self._give_up("it reads values from the GPU, or uploads some, as it runs")
        elif state != graph.state_of(model):
            self._give_up("it changes its own attributes as it runs")
        else:
            try:
                recorded = graph.Graph(model, warm, buffers, inputs.size, recorder)
            except RuntimeError as error:
                self._give_up(str(error).partition("\n")[0])
                return result
            if relative_error(recorded(inputs), result) <= tolerance:
                self._graphs[key] = recorded
            else:
                self._give_up("the replay gave another result")
        return result

    def _give_up(self, reason: str) -> None:
        self._given_up = True
        self._graphs.clear()
        warnings.warn(f"Bucketed runs this model without CUDA graphs: {reason}.", stacklevel=2)


def _key(inputs: Inputs, bucket: Size) -> Hashable | None:
    """Everything but the true size that a graph holds fixed. None if there can be no graph."""
    arguments = inputs.args, inputs.kwargs
    if not all(map(graph.CudaRecorder.serves, inputs.tensors)):
        return None
    if not all(isinstance(each, _COMPARABLE) for each in leaves(arguments)):
        return None

    def described(each: Any) -> Any:
        if not isinstance(each, Tensor):
            return each
        shape = (*each.shape[:-2], "image") if inputs.is_image(each) else tuple(each.shape)
        return f"{shape} {each.dtype} {each.device}"

    image = inputs.images[0]
    precision = torch.get_autocast_dtype(image.device.type) if is_autocast(image) else None
    return tuple(bucket), precision, repr(mapped(arguments, described))
