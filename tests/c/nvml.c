/* A libnvidia-ml.so.1 with three cards, whose UUIDs are GPU-a0, GPU-a1 and GPU-a2. */

#include <stdio.h>
#include <string.h>

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 3, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { return *handle = index + 1, 0; }
int nvmlDeviceGetUUID(long handle, char *text, unsigned size) { return snprintf(text, size, "GPU-a%ld", handle - 1), 0; }

/* Only the card on bus 0x3B has sensors, and it does not tell its power. */
enum { NOT_SUPPORTED = 3, NOT_FOUND = 6 };
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, long *handle) { return *handle = 1, strcmp(id, "0000:3B:00.0") ? NOT_FOUND : 0; }
int nvmlDeviceGetUtilizationRates(long handle, unsigned *rates) { return rates[0] = 73, rates[1] = 11, 0; }
int nvmlDeviceGetMemoryInfo(long handle, unsigned long long *bytes) { return bytes[0] = 9, bytes[1] = 5, bytes[2] = 4, 0; }
int nvmlDeviceGetPowerUsage(long handle, unsigned *milliwatts) { return NOT_SUPPORTED; }
int nvmlDeviceGetTemperature(long handle, int sensor, unsigned *celsius) { return *celsius = 41, 0; }
