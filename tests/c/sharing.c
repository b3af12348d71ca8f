/* A child fills its parent's memory, and records its parent's event. Both are profiled. */
#define _POSIX_C_SOURCE 200809L
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "acl/acl_prof.h"
#include "common.h"

enum { SIZE = 2 << 20 };

struct offer {
    char key[65];
    aclrtIpcEventHandle event;
};

int main(int count, char **arguments)
{
    int pipe_ends[2], status;
    struct offer offer;
    void *memory;
    aclrtEvent event;
    uint32_t device = 0;
    if (count != 2 || pipe(pipe_ends)) return 1;
    int32_t child = fork();
    CHECK(aclInit(NULL));
    CHECK(aclrtSetDevice(0));
    if (child) {
        CHECK(aclrtMalloc(&memory, SIZE, ACL_MEM_MALLOC_HUGE_FIRST));
        CHECK(aclrtIpcMemGetExportKey(memory, SIZE, offer.key, sizeof offer.key, ACL_RT_IPC_MEM_EXPORT_FLAG_DEFAULT));
        CHECK(aclrtIpcMemSetImportPid(offer.key, (int32_t[]){1, child}, 2));
        CHECK(aclrtCreateEventExWithFlag(&event, ACL_EVENT_IPC));
        CHECK(aclrtIpcGetEventHandle(event, &offer.event));
        if (write(pipe_ends[1], &offer, sizeof offer) < 0 || wait(&status) < 0 || status) return 1;
        unsigned char last;
        CHECK(aclrtSynchronizeEvent(event));
        CHECK(aclrtMemcpy(&last, 1, (char *)memory + SIZE - 1, 1, ACL_MEMCPY_DEVICE_TO_HOST));
        printf("%d\n", last);
    } else {
        if (read(pipe_ends[0], &offer, sizeof offer) < 0) return 1;
        CHECK(aclrtIpcMemImportByKey(&memory, offer.key, ACL_RT_IPC_MEM_IMPORT_FLAG_DEFAULT));
        CHECK(aclrtIpcOpenEventHandle(offer.event, &event));
        CHECK(aclprofInit(arguments[1], strlen(arguments[1])));
        aclprofConfig *config = aclprofCreateConfig(&device, 1, ACL_AICORE_NONE, NULL, ACL_PROF_TASK_TIME);
        CHECK(aclprofStart(config));
        CHECK(aclrtMemsetAsync(memory, SIZE, 42, SIZE, NULL));
        CHECK(aclrtRecordEvent(event, NULL));
        CHECK(aclprofStop(config));
        CHECK(aclprofDestroyConfig(config));
        CHECK(aclprofFinalize());
    }
    CHECK(aclrtIpcMemClose(offer.key));
    CHECK(aclrtDestroyEvent(event));
    CHECK(aclrtResetDevice(0));
    return aclFinalize();
}
