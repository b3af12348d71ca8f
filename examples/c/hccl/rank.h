/* What one rank does, whether it is a thread or a process. It is valid C and C++. */
#include "../common.h"
#include "hccl/hccl.h"

enum { COUNT = 8 };

static inline void be_rank(uint32_t rank, uint32_t ranks, int32_t device, const HcclRootInfo *root)
{
    aclrtStream stream;
    HcclComm comm;
    void *data;
    float values[COUNT];
    CHECK(aclrtSetDevice(device));
    CHECK(aclrtCreateStream(&stream));
    CHECK(HcclCommInitRootInfo(ranks, root, rank, &comm));

    for (int k = 0; k < COUNT; k++) values[k] = (float)(k * (rank + 1));
    CHECK(aclrtMalloc(&data, sizeof values, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclrtMemcpy(data, sizeof values, values, sizeof values, ACL_MEMCPY_HOST_TO_DEVICE));
    CHECK(HcclAllReduce(data, data, COUNT, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, comm, stream));
    CHECK(aclrtSynchronizeStream(stream));
    CHECK(aclrtMemcpy(values, sizeof values, data, sizeof values, ACL_MEMCPY_DEVICE_TO_HOST));
    for (int k = 0; k < COUNT; k++) EXPECT(values[k] == (float)(k * ranks * (ranks + 1) / 2));

    CHECK(HcclCommDestroy(comm));
    CHECK(aclrtFree(data));
    CHECK(aclrtDestroyStream(stream));
    CHECK(aclrtResetDevice(device));
}
