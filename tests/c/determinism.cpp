// Prints the workspace that one call asks for, again and again, while determinism is switched on and off.
#include <initializer_list>

#include "aclnnop/aclnn_scatter_add.h"
#include "common.h"

static aclTensor *vector(void *data, aclDataType dtype)
{
    int64_t length = 4;
    return aclCreateTensor(&length, 1, dtype, nullptr, 0, ACL_FORMAT_ND, &length, 1, data);
}

int main()
{
    aclrtStream stream = start();
    char *memory;
    CHECK(aclrtMalloc((void **)&memory, 1024, ACL_MEM_MALLOC_HUGE_FIRST));
    aclTensor *x = vector(memory, ACL_FLOAT), *index = vector(memory + 256, ACL_INT64), *out = vector(memory + 512, ACL_FLOAT);
    for (auto set : {aclrtSetSysParamOpt, aclrtCtxSetSysParamOpt})
        for (int value : {0, 1, 0}) {
            CHECK(set(ACL_OPT_DETERMINISTIC, value));
            for (int turn = 0; turn < 4; turn++) { // a call that comes again is replayed
                uint64_t size;
                aclOpExecutor *executor;
                CHECK(aclnnScatterAddGetWorkspaceSize(x, 0, index, x, out, &size, &executor));
                CHECK(aclDestroyAclOpExecutor(executor));
                printf("%d", size > 0);
            }
            printf(" ");
        }
    return finish(stream);
}
