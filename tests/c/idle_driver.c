/* A libcuda.so.1 whose kernels do nothing. It counts launches, and keeps what the last one was given. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

static __thread void *current;

int64_t launches, failure; /* a launch returns `failure` */
int64_t last_launch[5];    /* its context, stream, blocks, threads and first parameter */

int cuCtxGetCurrent(void **context) { return *context = current, 0; }
int cuCtxSetCurrent(void *context) { return current = context, 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuGetErrorName(int status, const char **name) { return *name = "A_NAME", 0; }
int cuGetErrorString(int status, const char **text) { return *text = "a reason", 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) { return 0; }
int cuModuleLoadData(void **module, const char *image) { return *module = (void *)0x10, 0; }
int cuModuleGetFunction(void **function, void *module, const char *name) { return *function = (void *)0x20, 0; }
int cuFuncSetAttribute(void *function, int attribute, int value) { return 0; }

int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **parameters, void **extra)
{
    last_launch[0] = (int64_t)current, last_launch[1] = (int64_t)stream;
    last_launch[2] = gx * gy * gz, last_launch[3] = bx * by * bz, last_launch[4] = *(int64_t *)parameters[0];
    return launches++, failure;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *outcome)
{
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (outcome) *outcome = !*function;
    return 0;
}
