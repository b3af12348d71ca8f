/* A libcuda.so.1 that prints what it is given. Every kernel takes a pointer, an i32, an f16 and Triton's two. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

static __thread void *current;
static __thread int mode;

int cuCtxGetCurrent(void **context) { return *context = current, 0; }
int cuCtxSetCurrent(void *context) { return current = context, 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuGetErrorName(int status, const char **name) { return *name = "A_NAME", 0; }
int cuGetErrorString(int status, const char **text) { return *text = "a reason", 0; }

int cuThreadExchangeStreamCaptureMode(int *other)
{
    int before = mode;
    return mode = *other, *other = before, 0;
}

int cuModuleLoadData(void **module, const char *image)
{
    printf("load %s in %p, in capture mode %d\n", image, current, mode);
    return *module = (void *)0x10, 0;
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    printf("find %s in %p\n", name, module);
    return *function = (void *)0x20, 0;
}

int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **parameters, void **extra)
{
    if (!stream) return 700;
    printf("launch %p in %p on %p: grid %u %u %u, block %u %u %u, shared %u; ", function, current, stream, gx, gy, gz,
           bx, by, bz, shared);
    printf("mode %d; %p %d %#x, then %d\n", mode, *(void **)parameters[0], *(int32_t *)parameters[1], *(uint16_t *)parameters[2],
           *(void **)parameters[3] || *(void **)parameters[4] || extra);
    return 0;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *outcome)
{
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (outcome) *outcome = !*function;
    return 0;
}
