"""Measures the CPU time of planning a fix, child processes included.

Usage: python benchmarks/fix.py [TREE]

Without TREE, it plans for the tests' small Caffe, filled up with as much source code as the real one has.
"""

import compileall
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).parents[1]
RUNS, MOST_SECONDS = 7, 2
SOURCES, LINES_EACH = 400, 250


def filled_tree(folder):
    tree = shutil.copytree(PROJECT / "tests/data/trees/brew", folder / "brew")
    text = "".join(
        f"int layer{n}(float *top) {{ return cudaFree(top); }}  // frees it\n" for n in range(LINES_EACH)
    )
    for number in range(SOURCES):
        (tree / "src" / f"layer{number}.cpp").write_text(text)
    return tree


def cpu_seconds(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode != 1:
        sys.exit("The tree needs no fix, or cannot be planned for.")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    compileall.compile_dir(PROJECT / "src", quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        tree = sys.argv[1] if sys.argv[1:] else filled_tree(Path(folder))
        tools = ["--cuda-home", PROJECT / ".envs/toolkit/cuda", "--python", PROJECT / ".envs/torch"]
        command = [Path(sys.executable).with_name("cudafit"), "fix", tree, "--gpu", "H100", *tools]
        seconds = statistics.median(cpu_seconds(command) for _ in range(RUNS))
    print(f"planning a fix {seconds:16.2f} s of CPU")
    if seconds >= MOST_SECONDS:
        sys.exit(f"The target is under {MOST_SECONDS} s.")


if __name__ == "__main__":
    main()
