/* Preloaded as libcuda.so.1, this makes PyTorch's CUDA build see one card. Nothing can run on it. */

int cudaGetDeviceCount(int *count) { return *count = 1, 0; }
int cudaGetDevice(int *device) { return *device = 0, 0; }
int cudaSetDevice(int device) { return device; }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = 0, *greatest = -5, 0; }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = 0; }
int cudaGetLastError(void) { return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { return *is_active = 1, *flags = 0; }
