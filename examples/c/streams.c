/* One stream computes. Another waits for it, copies the result to pinned memory and hands it to a callback. */
#include "aclnnop/aclnn_neg.h"
#include "common.h"

static float total;

static void add_up(void *values)
{
    for (int k = 0; k < 4; k++) total += ((const float *)values)[k];
}

int main(void)
{
    aclrtStream computing = start(), copying;
    aclrtEvent computed;
    const float values[] = {1, 2, 3, 4};
    Matrix x = upload(values, 1, 4, ACL_FLOAT);
    void *pinned;
    CHECK(aclrtCreateStream(&copying));
    CHECK(aclrtCreateEvent(&computed));
    CHECK(aclrtMallocHost(&pinned, x.bytes));

    uint64_t size;
    aclOpExecutor *executor;
    CHECK(aclnnInplaceNegGetWorkspaceSize(x.tensor, &size, &executor));
    CHECK(aclnnInplaceNeg(NULL, size, executor, computing));
    CHECK(aclrtRecordEvent(computed, computing));
    CHECK(aclrtStreamWaitEvent(copying, computed));
    CHECK(aclrtMemcpyAsync(pinned, x.bytes, x.data, x.bytes, ACL_MEMCPY_DEVICE_TO_HOST, copying));
    CHECK(aclrtLaunchHostFunc(copying, add_up, pinned));
    CHECK(aclrtSynchronizeStream(copying));
    EXPECT(total == -10);

    CHECK(aclrtFreeHost(pinned));
    CHECK(aclrtDestroyEvent(computed));
    CHECK(aclrtDestroyStream(copying));
    release(x);
    return finish(computing);
}
