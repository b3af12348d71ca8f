// Frees all that it allocates, but for what its argument names.
#include <string>
#include <thread>
#include <vector>

#include "aclnnop/aclnn_frac.h"
#include "common.h"

static void *volatile dropped;

static void leak(void *bytes) { dropped = std::malloc(reinterpret_cast<size_t>(bytes)), dropped = nullptr; }

int main(int, char **arguments)
{
    const std::string where = arguments[1];
    aclrtStream stream = start();
    std::vector<float> values(1 << 18);
    Matrix x = upload(values.data(), 1, 1 << 18, ACL_FLOAT);
    RUN(stream, aclnnInplaceFrac, x.tensor);
    std::thread([] { CHECK(aclrtSetDevice(0)); }).join();
    std::thread([&] {  // so that no stale copy of the pointer stays on a live stack
        int64_t *shape;
        uint64_t rank;
        CHECK(aclGetViewShape(x.tensor, &shape, &rank));
        if (where != "a shape") delete[] shape;
        if (where == "its own code") leak(reinterpret_cast<void *>(1234));
    }).join();
    if (where == "a callback") CHECK(aclrtLaunchHostFunc(stream, leak, reinterpret_cast<void *>(4321)));
    CHECK(aclrtSynchronizeStream(stream));
    CHECK(aclrtDestroyStream(stream));
    CHECK(aclDestroyTensor(x.tensor));
    CHECK(aclrtFree(x.data));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
}
