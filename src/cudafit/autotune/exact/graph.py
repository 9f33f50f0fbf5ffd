"""One bucket's run as a CUDA graph. With the masks as its inputs, it serves every size that fits."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from cudafit.autotune.exact.canvas import Canvas, Feed
from cudafit.autotune.exact.inputs import Inputs
from cudafit.autotune.exact.lengths import Ledger, Size
from cudafit.autotune.exact.trace import Trace

_REMEMBERED_SIZES = 64
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
_SCALARS = frozenset((bool, int, float, str))


class CudaRecorder:
    """All of one model's graphs share a memory pool, so only one may run at a time."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)
        self._last_stream = self._stream

    @staticmethod
    def serves(tensor: Tensor) -> bool:
        return bool(tensor.is_cuda) and not torch.cuda.is_current_stream_capturing()

    def take_turn(self) -> None:
        stream = torch.cuda.current_stream(self._device)
        if stream != self._last_stream:
            stream.wait_stream(self._last_stream)
            self._last_stream = stream

    def warm(self, work: Callable[[], None]) -> None:
        """cuDNN and cuBLAS set up each shape and stream on first use, which a graph cannot hold."""
        stream = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(stream)
        try:
            with torch.cuda.stream(self._stream):
                work()
        finally:
            stream.wait_stream(self._stream)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Returns the function that replays it. A data loader's threads may use the GPU meanwhile."""
        graph = torch.cuda.CUDAGraph()
        with (
            torch.cuda.device(self._device),
            # After a failed capture, torch.cuda.graph does not switch back to the caller's stream.
            torch.cuda.stream(self._stream),
            torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
        ):
            work()
        replay: Callable[[], None] = graph.replay
        return replay


class Graph:
    def __init__(
        self, model: nn.Module, warm: Trace, buffers: Inputs, size: Size, recorder: CudaRecorder
    ) -> None:
        """`warm` is a finished run at `size`. Its masks and `buffers` become the graph's inputs."""
        self._buffers, self._size = buffers, size
        self._trace = Trace(model, Canvas(size, buffers.size, warm.canvas.feeds), warm.refusal is not None)
        self._feeds = list(warm.canvas.feeds.values())
        self._ledger = warm.canvas.ledger
        # With a cycle through self, the collector could destroy this graph during another's capture.
        self._inputs_at = lru_cache(_REMEMBERED_SIZES)(partial(_inputs_at, self._ledger, self._feeds))
        self.state = state_of(model)
        # The graph holds only addresses, which must stay valid if the model lets go of its weights.
        self._kept = [each.detach() for each in (*model.parameters(), *model.buffers())]
        self._kept += map(_attributes, model.modules())
        cached = torch.is_autocast_cache_enabled()
        # Autocast frees its cached casts when its block ends.
        torch.set_autocast_cache_enabled(False)
        torch.clear_autocast_cache()
        try:
            self._replay = recorder.capture(lambda: self._trace.run(buffers))
        finally:
            torch.set_autocast_cache_enabled(cached)
        if self._trace.canvas.ledger.values != self._ledger.values:
            raise RuntimeError("it does not do the same on every call")

    def holds_at(self, size: Size) -> bool:
        return self._inputs_at(size) is not None

    def __call__(self, inputs: Inputs) -> Any:
        prepared = self._inputs_at(inputs.size)
        assert prepared is not None
        values, feeds = prepared
        height, width = inputs.size
        for buffer, given in zip(self._buffers.tensors, inputs.tensors, strict=True):
            (buffer.zero_()[..., :height, :width] if inputs.is_image(given) else buffer).copy_(given)
        if inputs.size != self._size:
            for feed, tensor in zip(self._feeds, feeds, strict=True):
                feed.tensor.copy_(tensor)
            self._size = inputs.size
        self._replay()
        return self._trace.result(values)


def _inputs_at(ledger: Ledger, feeds: list[Feed], size: Size) -> tuple[list[Any], list[Tensor]] | None:
    values = ledger.values_at(size)
    if values is None:
        return None
    return values, [
        feed.build(*ledger.resolved(feed.arguments, values)).to(feed.tensor.device) for feed in feeds
    ]


def state_of(model: nn.Module) -> list[object]:
    """Changes whenever a graph of the model goes out of date. New values in the same tensors do not count."""
    state: list[object] = []
    for module in model.modules():
        tensors = (*module._parameters.values(), *module._buffers.values())
        state += [id(module), has_hooks(module)]
        state += [each.data_ptr() for each in tensors if each is not None]
        state += [each if type(each) in _SCALARS else id(each) for each in _attributes(module)]
    return state


def _attributes(module: nn.Module) -> list[object]:
    """Its plain ones, and the items of those that are lists or dicts."""
    values = [value for name, value in vars(module).items() if name not in _BOOKKEEPING]
    for each in [each for each in values if isinstance(each, (list, dict))]:
        values += each.values() if isinstance(each, dict) else each
    return values


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)
