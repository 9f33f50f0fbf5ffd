/* Replays a recorded libcuda. STANDIN_CUDA picks a fault, and STANDIN_GPUS lists compute capabilities. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "recording.h"

static int shown[8], count;

int cuDriverGetVersion(int *version) {
  *version = getenv("STANDIN_CUDA_VERSION") ? atoi(getenv("STANDIN_CUDA_VERSION")) : CUDA_VERSION;
  return 0;
}

int cuInit(unsigned flags) {
  const char *fault = getenv("STANDIN_CUDA"), *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (fault && !strcmp(fault, "hang")) for (;;) pause();
  if (fault && !strcmp(fault, "crash")) raise(SIGSEGV);
  if (fault) return atoi(fault);
  if (!visible) for (; count < gpu_count(); count++) shown[count] = count;
  for (; visible && *visible >= '0' && *visible < '0' + gpu_count(); visible += 1 + (visible[1] == ','))
    shown[count++] = *visible - '0';
  return count ? 0 : STATUS_WITHOUT_DEVICE;
}

int cuDeviceGetCount(int *result) { *result = count; return 0; }
int cuDeviceGet(int *device, int index) { *device = shown[index]; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "%s", posing("STANDIN_NAME", NAME)); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = CUDA_MEMORY; return 0; }
int cuDeviceCanAccessPeer(int *can, int device, int peer) { *can = 1; return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  if (attribute >= (int)(sizeof ATTRIBUTES / sizeof *ATTRIBUTES)) return 1;
  *value = attribute == 75   ? capability(device) / 10
           : attribute == 76 ? capability(device) % 10
                             : ATTRIBUTES[attribute] + (attribute == 34 ? device : 0);
  return 0;
}
