"""Will these paths run on those GPUs?"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from cudafit.api.paths import open_path
from cudafit.api.target import PathName, TargetOptions, several
from cudafit.artifacts.scan import Progress
from cudafit.model.code import Artifact
from cudafit.model.errors import InputError
from cudafit.model.report import CheckReport, Finding, PathVerdict, Remedy, ranked
from cudafit.rules.assessment import Assessment, assess
from cudafit.rules.code_findings import findings_for, unreadable_findings
from cudafit.rules.device import Device
from cudafit.rules.driver_findings import NAME_A_GPU, newer_driver


def check(
    paths: PathName | Iterable[PathName],
    *,
    gpu: str | Iterable[str] | None = None,
    driver: str | None = None,
    cuda: str | None = None,
    cudnn: str | None = None,
    snapshot: PathName | Iterable[PathName] | None = None,
    progress: Progress | None = None,
) -> CheckReport:
    """Judges each file, folder or environment on each GPU, as `cudafit check` does.

    Raises InputError for a bad option. An unreadable path is a finding, so the others still get verdicts.
    """
    names = several(paths)
    if not names:
        raise InputError("Name at least one file, folder or environment.")
    options = TargetOptions(gpu, driver, cuda, cudnn, snapshot)
    machines = options.machines()
    devices = [device for machine in machines for device in machine.devices]
    findings: list[Finding] = []
    for machine in machines:
        access = machine.access_findings()
        findings += access if machine.devices else map(_nothing_judged, access)
    findings += filter(None, map(newer_driver, devices))
    verdicts: list[PathVerdict] = []
    for name in names:
        artifact = open_path(name, options.host, progress)
        assessments, about_code = judge_artifact(artifact, devices)
        verdicts += [assessment.summary() for assessment in assessments]
        findings += about_code
    return CheckReport(findings=ranked(findings), verdicts=verdicts)


def judge_artifact(artifact: Artifact, devices: Sequence[Device]) -> tuple[list[Assessment], list[Finding]]:
    assessments = [assess(artifact, device) for device in devices]
    findings = unreadable_findings(artifact, artifact.unreadable)
    for assessment in assessments:
        findings += findings_for(
            assessment, [device for device in devices if device is not assessment.device]
        )
    return assessments, findings


def _nothing_judged(why: Finding) -> Finding:
    name_one = Remedy("Name the GPU that it should run on, as in:", 'cudafit check PATH --gpu "RTX 4090"')
    cures = [name_one, *(remedy for remedy in why.remedies if remedy != NAME_A_GPU)]
    return replace(why, message=f"{why.message} Nothing was judged.", remedies=cures, undecided=True)
