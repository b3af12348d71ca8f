/* Uses the library through dlopen alone, and says how its first call went. */
#include <dlfcn.h>
#include <stdio.h>

int main(void)
{
    void *operators = dlopen("libopapi.so", RTLD_LAZY), *runtime = dlopen("libacl_rt.so", RTLD_LAZY);
    if (!operators || operators != runtime || !dlsym(operators, "aclCreateTensor")) return 1;
    if (dlsym(operators, "PTAGetExecCache")) return 2;
    int (*set_device)(int) = (int (*)(int))dlsym(runtime, "aclrtSetDevice");
    const char *(*message)(void) = (const char *(*)(void))dlsym(runtime, "aclGetRecentErrMsg");
    int status = set_device(0);
    printf("%d %s\n", status, status ? message() : "");
    return dlclose(operators) | dlclose(runtime);
}
