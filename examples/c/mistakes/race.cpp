// Wrong on purpose, for `aclnn-gpu run --check`: nothing makes the copy wait for the operator.
#include "../common.h"
#include "aclnnop/aclnn_frac.h"

static struct Buffer {
    void *data;
    ~Buffer() { aclrtFree(data); }
} result;

int main()
{
    aclrtStream computing = start();
    const float values[] = {1.5f, 2.5f, 3.5f, 4.5f};
    Matrix x = upload(values, 2, 2, ACL_FLOAT);
    CHECK(aclrtMalloc(&result.data, x.bytes, ACL_MEM_MALLOC_HUGE_FIRST));

    uint64_t size;
    aclOpExecutor *executor;
    CHECK(aclnnInplaceFracGetWorkspaceSize(x.tensor, &size, &executor));
    CHECK(aclnnInplaceFrac(nullptr, size, executor, computing));
    CHECK(aclrtMemcpyAsync(result.data, x.bytes, x.data, x.bytes, ACL_MEMCPY_DEVICE_TO_DEVICE, nullptr));

    CHECK(aclrtSynchronizeDevice());
    release(x);
    return finish(computing);
}
