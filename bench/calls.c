/* Repeats calls of the SDK, for host.py to time. */
#include "aclnnop/aclnn_div.h"

int both_phases(int calls, aclTensor *x, aclScalar *divisor, aclTensor *out, aclrtStream stream)
{
    int status = 0;
    while (calls--) {
        uint64_t size;
        aclOpExecutor *executor;
        status |= aclnnDivModsGetWorkspaceSize(x, divisor, 2, out, &size, &executor);
        status |= aclnnDivMods(NULL, size, executor, stream);
    }
    return status;
}

int descriptors(int calls)
{
    const int64_t shape[] = {2, 3, 4}, strides[] = {12, 4, 1};
    int status = 0;
    while (calls--) status |= aclDestroyTensor(aclCreateTensor(shape, 3, ACL_FLOAT, strides, 0, ACL_FORMAT_ND, shape, 3, NULL));
    return status;
}
