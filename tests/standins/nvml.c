/* Replays a recorded NVML. STANDIN_NVML picks a fault. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "recording.h"

struct pci { char legacy_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char bus_id[32]; };
struct memory { unsigned long long total, free, used; };

int nvmlInitWithFlags(unsigned flags) {
  const char *fault = getenv("STANDIN_NVML");
  if (fault && !strcmp(fault, "hang")) for (;;) pause();
  if (fault && !strcmp(fault, "crash")) raise(SIGSEGV);
  return fault ? atoi(fault) : 0;
}

int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "%s", posing("STANDIN_DRIVER", DRIVER)); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = gpu_count(); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { *handle = index + 1; return 0; }
int nvmlDeviceGetName(long handle, char *name, unsigned size) { snprintf(name, size, "%s", posing("STANDIN_NAME", NAME)); return 0; }
int nvmlDeviceGetMemoryInfo(long handle, struct memory *memory) { memory->total = NVML_MEMORY; return 0; }

int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) {
  *major = capability(handle - 1) / 10;
  *minor = capability(handle - 1) % 10;
  return 0;
}

int nvmlDeviceGetPciInfo_v3(long handle, struct pci *pci) {
  *pci = (struct pci){.bus = PCI_BUS, .device = PCI_DEVICE + handle - 1, .device_id = PCI_ID};
  return 0;
}
