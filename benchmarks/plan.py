"""Times `autotune plan` as a whole process. Usage: plan.py [FOLDER]

FOLDER holds tables (width,height,count) and optimum.csv, whose rows must be met exactly. Without it, only
generated inputs are planned.
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CUDAFIT = Path(sys.executable).with_name("cudafit")
REAL_SECONDS, ANY_SECONDS, MOST_COCO_MIB = 5, 10, 150


def measure(path, buckets, align):
    options = ["--align", str(align), "--json", *(["--buckets", str(buckets)] if buckets else [])]
    started = time.monotonic()
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen([CUDAFIT, "autotune", "plan", path, *options], stdout=output)
        memory = os.wait4(child.pid, 0)[2].ru_maxrss / 1024
        seconds = time.monotonic() - started
        output.seek(0)
        report = json.load(output)
    padding = report["padded_pixels"] / report["unpadded_pixels"] - 1
    print(
        f"{path.name:22} K {buckets or 'auto':>6}  align {align:2}{seconds:6.2f} s{memory:5.0f} MiB"
        f"{len(report['buckets']):7} buckets  padding {padding:6.2%}  gap {report['gap']:.2%}",
        flush=True,
    )
    return seconds, memory, report["padded_pixels"]


def write_table(path, count, size):
    with open(path, "w") as file:
        file.write("width,height\n")
        file.writelines("{},{}\n".format(*size()) for _ in range(count))
    return path


def write_coco(path, size):
    """450 MB, with the images last."""
    annotation = json.dumps({"segmentation": [[123.45] * 60], "image_id": 1, "bbox": [1, 2, 3, 4]})
    with open(path, "w") as file:
        file.write('{"annotations": [')
        file.writelines(annotation + "," for _ in range(840_000))
        file.write('{}], "images": [')
        file.writelines('{{"width": {}, "height": {}}},'.format(*size()) for _ in range(118_000))
        file.write('{"width": 640, "height": 480}]}')
    return path


def main():
    chance, misses = random.Random(0), []

    def photo():
        short = chance.choice([480, 480, 427, 427, 424, 360, chance.randint(100, 640)])
        return (640, short) if chance.random() < 0.7 else (short, 640)

    def anything():
        return chance.randint(200, 4000), chance.randint(200, 4000)

    if len(sys.argv) > 1:
        for row in csv.DictReader(Path(sys.argv[1], "optimum.csv").read_text().splitlines()):
            seconds, _, pixels = measure(
                Path(sys.argv[1], f"{row['sizes']}.csv"), row["buckets"], row["align"]
            )
            if pixels != int(row["least_padded_pixels"]) or seconds > REAL_SECONDS:
                misses.append(f"{row['sizes']} with K {row['buckets']}")
    with tempfile.TemporaryDirectory() as folder:
        seconds, memory, _ = measure(write_coco(Path(folder, "annotations.json"), photo), 8, 32)
        misses += ["the annotation file"] * (seconds > REAL_SECONDS or memory > MOST_COCO_MIB)
        for count, cases in (
            (4000, [(12, 32), (12, 1)]),
            (400_000, [(8, 32), (None, 1), (8, 1), (1000, 1), (100_000, 1)]),
        ):
            path = write_table(Path(folder, f"diffuse-{count}.csv"), count, anything)
            misses += [f"{path.name} {case}" for case in cases if measure(path, *case)[0] > ANY_SECONDS]
    if misses:
        sys.exit(f"Targets missed: {', '.join(misses)}.")


if __name__ == "__main__":
    main()
