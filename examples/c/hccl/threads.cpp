// AllReduce with a thread for each device. On the CPU back end, ACLNN_GPU_CPU_DEVICES says how many there are.
#include <thread>
#include <vector>

#include "rank.h"

int main()
{
    uint32_t devices;
    HcclRootInfo root;
    CHECK(aclInit(nullptr));
    CHECK(aclrtGetDeviceCount(&devices));
    CHECK(HcclGetRootInfo(&root));

    std::vector<std::thread> threads;
    for (uint32_t rank = 0; rank < devices; rank++) threads.emplace_back(be_rank, rank, devices, rank, &root);
    for (auto &thread : threads) thread.join();
    CHECK(aclFinalize());
    puts("ok");
}
