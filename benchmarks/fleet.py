"""Judges a PyTorch environment against 10,000 snapshots of 20 kinds, and against one of each kind.

Usage: python benchmarks/fleet.py ENVIRONMENT
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from doctor import measure

SAMPLE = Path(__file__).parents[1] / "tests/data/snapshot-v1.json"
CUDAFIT = Path(sys.executable).with_name("cudafit")
CARDS = {"Tesla V100": "7.0", "Tesla T4": "7.5", "A100": "8.0", "L40S": "8.9", "H100": "9.0"}
DRIVERS = {"535.104.05": "12.2", "550.54.14": "12.4", "570.86.10": "12.8", "580.65.06": "13.0"}
NODES, GPUS, RUNS, MOST_RATIO = 10_000, 4, 3, 3


def fill(folder, count):
    """No two files are equal, which is the harder case."""
    folder.mkdir()
    sample = json.loads(SAMPLE.read_text())
    kinds = [(card, driver) for card in CARDS.items() for driver in DRIVERS.items()]
    for node in range(count):
        (name, capability), (version, cuda) = kinds[node * len(kinds) // count]
        card = {**sample["gpus"][0], "name": name, "capability": capability}
        gpus = [{**card, "bus_id": f"{node:04x}:{index:02x}:00.0"} for index in range(GPUS)]
        driver = {**sample["driver"], "version": version, "cuda": cuda}
        document = {**sample, "gpus": gpus, "driver": driver}
        (folder / f"gpu{node:05}.json").write_text(json.dumps(document, indent=2))
    return folder


def main():
    ratios = []
    with tempfile.TemporaryDirectory() as name:
        folders = fill(Path(name, "few"), len(CARDS) * len(DRIVERS)), fill(Path(name, "many"), NODES)
        for command, *form in (["fleet"], ["fleet", "--json"], ["check"], ["check", "--json"]):
            words = [CUDAFIT, command, sys.argv[1], *form, "--snapshot"]
            rounds = [[measure([*words, folder]) for folder in folders] for _ in range(RUNS)]
            few, many = (statistics.median(each[side][0] for each in rounds) for side in (0, 1))
            label = " ".join([command, *form])
            print(f"{label:13} {few:5.2f} s {many:5.2f} s {many / few:4.1f}x {rounds[0][1][1]:5.0f} MiB")
            ratios.append(many / few)
    if max(ratios) > MOST_RATIO:
        sys.exit(f"The target is at most {MOST_RATIO} times as long.")


if __name__ == "__main__":
    main()
