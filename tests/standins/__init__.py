"""Builds stand-ins for libcuda and NVML from a real machine's recorded answers."""

import json
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
RECORDING = HERE.parent / "data" / "h200"


def recorded(name):
    return json.loads((RECORDING / name).read_text())


def build(folder):
    cuda, nvml = recorded("driver-api.json"), recorded("nvml.json")
    attributes = {
        each["id"]: each["value"] for each in cuda["cuDeviceGetAttribute"].values() if not each["status"]
    }
    pci = nvml["nvmlDeviceGetPciInfo"]
    constants = {
        "CUDA_VERSION": cuda["cuDriverGetVersion_before_cuInit"][1],
        "STATUS_WITHOUT_DEVICE": recorded("driver-api-no-visible-device.json")["cuInit"],
        "NAME": cuda["cuDeviceGetName"],
        "CUDA_MEMORY": cuda["cuDeviceTotalMem_v2"],
        "DRIVER": nvml["nvmlSystemGetDriverVersion"],
        "NVML_MEMORY": nvml["nvmlDeviceGetMemoryInfo"]["total"],
        "PCI_BUS": pci["bus"],
        "PCI_DEVICE": pci["device"],
        "PCI_ID": pci["pciDeviceId"],
    }
    (folder / "recording.h").write_text(
        "".join(f"#define {name} {json.dumps(value)}\n" for name, value in constants.items())
        + f"static const int ATTRIBUTES[] = {{{', '.join(f'[{k}] = {v}' for k, v in attributes.items())}}};\n"
        + """
static int capability(int index) {
  char *rest = getenv("STANDIN_GPUS");
  int value = rest || index ? 0 : ATTRIBUTES[75] * 10 + ATTRIBUTES[76];
  while (rest && index-- >= 0) value = strtol(rest, &rest, 10);
  return value;
}
static const char *posing(const char *variable, const char *usual) { return getenv(variable) ?: usual; }
static int gpu_count(void) { int count = 0; while (capability(count)) count++; return count; }
"""
    )
    for source, library in (("libcuda.c", "libcuda.so.1"), ("nvml.c", "libnvidia-ml.so.1")):
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-I", folder, HERE / source, "-o", folder / library], check=True
        )
