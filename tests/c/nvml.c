/* A libnvidia-ml.so.1 with three cards, whose UUIDs are GPU-a0, GPU-a1 and GPU-a2. */

#include <stdio.h>

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 3, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { return *handle = index + 1, 0; }
int nvmlDeviceGetUUID(long handle, char *text, unsigned size) { return snprintf(text, size, "GPU-a%ld", handle - 1), 0; }
