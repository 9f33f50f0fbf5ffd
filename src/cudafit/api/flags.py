"""Which architecture flags suit the GPUs?"""

from __future__ import annotations

from cudafit.api.target import TargetOptions
from cudafit.model.errors import InputError
from cudafit.model.report import Finding, FlagsReport, ranked
from cudafit.rules.driver_findings import unsupported_gpu
from cudafit.rules.flags import FlagFormat, Goal, goal_for, spell, with_ptx
from cudafit.rules.toolkit_findings import demoted, ptx_of, target_finding, targets_of


def flags(options: TargetOptions, style: FlagFormat = "nvcc") -> FlagsReport:
    """The flags are empty if the toolkit in question cannot build for one of the GPUs."""
    machines, knowledge = options.machines(tools=True), options.knowledge
    goals: list[Goal] = []
    findings: list[Finding] = []
    for machine in machines:
        snapshot, toolkit = machine.snapshot, machine.snapshot.toolkit
        if not machine.devices:
            where = f"The snapshot {machine.name} has no GPU" if machine.name else "No NVIDIA GPU was found"
            raise InputError(f'{where}. Name the one to build for, as in --gpu "RTX 4090".')
        for device in machine.devices:
            capability = device.gpu.capability
            if capability is None:
                raise InputError(f"The {device} is not in the tables. Give its capability, as in --gpu 12.0.")
            goal = goal_for(device, capability, targets_of(toolkit, knowledge))
            goals.append(goal or Goal(capability))
            findings += filter(None, [unsupported_gpu(device)])
            if toolkit and (misfit := target_finding(snapshot, toolkit, device)):
                # A card named with --gpu may be built for elsewhere, with another toolkit than the one here.
                hopeless = goal is None and (toolkit.assumed or device.gpu.found_by != "option")
                findings.append(misfit if hopeless or misfit.severity != "error" else demoted(misfit))
    devices = [device for machine in machines for device in machine.devices]
    ptx = max(
        filter(None, (ptx_of(machine.snapshot.toolkit, knowledge) for machine in machines)), default=None
    )
    failed = any(
        finding.code == "arch-dropped-by-toolkit" and finding.severity == "error" for finding in findings
    )
    value = "" if failed else spell(with_ptx(goals, devices, ptx), style)
    return FlagsReport(findings=ranked(findings), format=style, flags=value)
