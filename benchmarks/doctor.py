"""Times `cudafit doctor` against `python -m torch.utils.collect_env` on one PyTorch environment.

Usage: python benchmarks/doctor.py ENVIRONMENT
"""

import compileall
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

RUNS = 7
LEAST_SPEED_UP, MOST_MIB = 3, 150


def measure(command):
    """Wall seconds and peak MiB of one run."""
    started = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main():
    environment = Path(sys.argv[1])
    # An installer compiles the bytecode, as it did for torch. An editable install may have none.
    compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)
    doctor = [Path(sys.executable).with_name("cudafit"), "doctor", "--python", environment]
    commands = {
        "collect_env": [environment / "bin/python", "-m", "torch.utils.collect_env"],
        "doctor": doctor,
        "doctor --gpu H100": [*doctor, "--gpu", "H100"],
        "doctor --gpu 'GTX 1080'": [*doctor, "--gpu", "GTX 1080"],
    }
    # The commands take turns, so that a change in load touches them all. The first round warms the cache.
    rounds = [[measure(command) for command in commands.values()] for _ in range(RUNS + 1)][1:]
    results = [
        (statistics.median(seconds for seconds, _ in runs), max(mib for _, mib in runs))
        for runs in zip(*rounds, strict=True)
    ]
    baseline = results[0][0]
    for name, (seconds, mib) in zip(commands, results, strict=True):
        print(f"{name:26} {seconds:5.2f} s {mib:5.0f} MiB {baseline / seconds:5.1f}x")
    if any(baseline / seconds < LEAST_SPEED_UP or mib >= MOST_MIB for seconds, mib in results[1:]):
        sys.exit(f"The target is {LEAST_SPEED_UP}x faster, in under {MOST_MIB} MiB.")


if __name__ == "__main__":
    main()
