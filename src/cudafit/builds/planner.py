"""Recognises a tree's project, and runs the steps of a plan in order."""

from __future__ import annotations

from typing import Literal

from cudafit.builds import compatibility, settings
from cudafit.builds.plan import Plan
from cudafit.builds.projects.base import Project
from cudafit.builds.projects.caffe import Caffe
from cudafit.builds.projects.darknet import Darknet
from cudafit.builds.projects.mxnet import MXNet
from cudafit.builds.systems import cmake, make, msbuild, setuptools
from cudafit.builds.tree import Tree
from cudafit.model.errors import InputError

System = Literal["make", "cmake", "msbuild", "setuptools", ""]
PROJECTS = (MXNet, Darknet, Caffe, Project)


def recognise(tree: Tree) -> Project:
    project = next((project for project in (kind(tree) for kind in PROJECTS) if project.recognised()), None)
    if project is None:
        raise InputError(
            f"{tree.root} has no Makefile, CMakeLists.txt, Visual Studio project or setup.py that uses CUDA."
        )
    return project


def main_system(project: Project, windows: bool) -> System:
    """The one that --build uses. The others are edited too."""
    present: dict[System, object] = {
        "make": not windows and project.make_hook and make.top(project.tree),
        "cmake": project.cmake_hook,
        "setuptools": project.scripts,
        "msbuild": project.visual_studio,
    }
    return next((system for system, found in present.items() if found), "")


def make_plan(plan: Plan, project: Project) -> None:
    plan.links_cuda = bool(project.linked or project.needs)
    project.prepare(plan)
    for document in project.makefiles:
        make.fix(plan, document)
    if project.make_hook and not plan.has_architectures:
        make.give_architectures(plan, project.make_hook)
    cmake.fix(plan, project.cmake_files, project.sets_cmake_targets)
    msbuild.fix(plan, project.visual_studio)
    for document in project.scripts:
        setuptools.fix(plan, document)
    make_hook, cmake_hook = None if plan.tools.windows else project.make_hook, project.cmake_hook
    can_inject = bool(make_hook or cmake_hook) and not plan.tools.windows
    if project.scans_sources:
        compatibility.restore(plan, "cudnn" in project.libraries or project.switches_cudnn, can_inject)
    project.adjust(plan)
    if can_inject:
        _find_thrust(plan, project)
        settings.link_libraries(plan, sorted({*project.libraries, "cudnn"}))
    if make_hook:
        settings.for_make(plan, make_hook, project.own_ldflags)
    if cmake_hook:
        settings.for_cmake(plan, cmake_hook)


def _find_thrust(plan: Plan, project: Project) -> None:
    """CUDA 13 moved Thrust and CUB into a folder that only nvcc searches."""
    suffixes = project.includes.get("thrust", set()) | project.includes.get("cub", set())
    folder = plan.tools.include / "cccl" if plan.tools.include else None
    if suffixes - {".cu", ".cuh"} and folder and folder.is_dir():
        plan.includes.append(str(folder))
