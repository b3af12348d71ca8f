/* Repeats calls of the SDK, for host.py to time. */
#include "aclnnop/aclnn_add.h"
#include "aclnnop/aclnn_div.h"

int both_phases(int calls, void *input, void *output, aclrtStream stream)
{
    const int64_t length = 1024;
    float three = 3;
    aclTensor *x = aclCreateTensor(&length, 1, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, &length, 1, input);
    aclTensor *out = aclCreateTensor(&length, 1, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, &length, 1, output);
    aclScalar *divisor = aclCreateScalar(&three, ACL_FLOAT);
    int status = 0;
    while (calls--) {
        uint64_t size;
        aclOpExecutor *executor;
        status |= aclnnDivModsGetWorkspaceSize(x, divisor, 0, out, &size, &executor);
        status |= aclnnDivMods(NULL, size, executor, stream);
    }
    return status | aclDestroyTensor(x) | aclDestroyTensor(out) | aclDestroyScalar(divisor);
}

int descriptors(int calls)
{
    const int64_t shape[] = {2, 3, 4}, strides[] = {12, 4, 1};
    int status = 0;
    while (calls--) status |= aclDestroyTensor(aclCreateTensor(shape, 3, ACL_FLOAT, strides, 0, ACL_FORMAT_ND, shape, 3, NULL));
    return status;
}

enum change { NOTHING, ADDRESS, SCALAR, SHAPE };

/* out = x + alpha * y, as a framework asks for it. `memory` is 1 MiB, and `turn` goes on from run to run. */
int framework_calls(int calls, enum change change, char *memory, aclrtStream stream)
{
    static int64_t turn;
    int status = 0;
    while (calls--) {
        turn++;
        int64_t novelty = change == SHAPE ? turn : 0; /* as the first stride, it makes every view new */
        const int64_t shape[] = {1, 2 + novelty % 7, 8 + novelty % 25}, strides[] = {novelty, shape[2], 1}, size = 4096;
        char *first = memory + (change == ADDRESS ? turn % 15000 * 64 : 0);
        double value = change == SCALAR ? turn / 3.0 : 1;
        aclTensor *tensors[3];
        for (int k = 0; k < 3; k++)
            tensors[k] = aclCreateTensor(shape, 3, ACL_FLOAT, strides, 0, ACL_FORMAT_ND, &size, 1, first + 4 * size * k);
        aclScalar *alpha = aclCreateScalar(&value, ACL_DOUBLE);
        uint64_t workspace_size;
        aclOpExecutor *executor;
        status |= aclnnAddGetWorkspaceSize(tensors[0], tensors[1], alpha, tensors[2], &workspace_size, &executor);
        status |= aclnnAdd(NULL, workspace_size, executor, stream);
        for (int k = 0; k < 3; k++) status |= aclDestroyTensor(tensors[k]);
        status |= aclDestroyScalar(alpha);
    }
    return status;
}
