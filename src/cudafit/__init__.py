"""Gets CUDA code to build and run on the GPU that you have."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cudafit.api.check import check
    from cudafit.api.doctor import doctor
    from cudafit.api.explain import explain
    from cudafit.model.errors import InputError
    from cudafit.model.report import CheckReport, DoctorReport, ExplainReport, Finding

__all__ = [
    "CheckReport",
    "DoctorReport",
    "ExplainReport",
    "Finding",
    "InputError",
    "check",
    "doctor",
    "explain",
]
_MODULES = {
    "check": "api.check",
    "doctor": "api.doctor",
    "explain": "api.explain",
    "InputError": "model.errors",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `import cudafit` costs nothing."""
    if name not in __all__:
        raise AttributeError(f"module 'cudafit' has no attribute {name!r}")
    return getattr(import_module(f"cudafit.{_MODULES.get(name, 'model.report')}"), name)
