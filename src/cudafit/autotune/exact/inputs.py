"""The arguments of one call of a model, and the images among them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cudafit.autotune.exact.lengths import Size
from cudafit.autotune.exact.nested import leaves, mapped


@dataclass
class Inputs:
    """The first tensor of three or more dimensions sets the size, and each one of that size is an image."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [each for each in leaves((self.args, self.kwargs)) if isinstance(each, Tensor)]

    @cached_property
    def size(self) -> Size:
        for each in self.tensors:
            if each.dim() >= 3:
                return each.shape[-2], each.shape[-1]
        raise TypeError(
            "Bucketed needs an image among its arguments: a tensor of (batch, channels, height, width)."
        )

    @property
    def images(self) -> list[Tensor]:
        return [each for each in self.tensors if self.is_image(each)]

    @property
    def switches(self) -> str:
        """The arguments that usually choose a model's path: which are given, and which are true or None."""
        return repr(
            mapped((self.args, self.kwargs), lambda each: each if isinstance(each, bool | None) else ...)
        )

    def is_image(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.dim() >= 3 and value.shape[-2:] == self.size

    def changed(self, change: Callable[[Tensor], Tensor]) -> Inputs:
        """Other tensors are copied, because a model may write to its arguments."""

        def each(value: Any) -> Any:
            return (
                change(value)
                if self.is_image(value)
                else value.clone()
                if isinstance(value, Tensor)
                else value
            )

        return Inputs(*mapped((self.args, self.kwargs), each))

    def resized(self, size: Size) -> Inputs:
        """Cut, or filled with zeros, at the bottom and the right."""

        def resize(image: Tensor) -> Tensor:
            return torch.constant_pad_nd(image, (0, size[1] - self.size[1], 0, size[0] - self.size[0]))

        return self.changed(resize)
