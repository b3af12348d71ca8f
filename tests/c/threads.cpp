// Many short-lived threads, each with a context of its own, and a thread that serves callbacks.
#include <atomic>
#include <thread>
#include <vector>

#include "aclnnop/aclnn_frac.h"
#include "common.h"

struct OwnContext {
    aclrtContext context;
    ~OwnContext()
    {
        CHECK(aclrtSynchronizeDevice());
        CHECK(aclrtDestroyContext(context));
    }
};

static void work(int number)
{
    thread_local OwnContext own;  // made before the thread's first call, so destroyed after all that the library makes
    int32_t device;
    EXPECT(aclrtGetDevice(&device) == ACL_ERROR_RT_CONTEXT_NULL);
    CHECK(aclrtCreateContext(&own.context, 0));
    float value = number + 0.5f;
    Matrix x = upload(&value, 1, 1, ACL_FLOAT);
    RUN(nullptr, aclnnInplaceFrac, x.tensor);
    download(x, &value);
    EXPECT(value == 0.5f);
    release(x);
}

int main()
{
    for (int round = 0; round < 10; round++) {
        std::vector<std::thread> threads;
        for (int k = 0; k < 8; k++) threads.emplace_back(work, k);
        for (auto &thread : threads) thread.join();
    }

    aclrtStream stream = start();
    std::atomic<int> calls{0};
    std::thread server([&] {
        while (!calls) aclrtProcessReport(100);
    });
    CHECK(aclrtSubscribeReport(server.native_handle(), stream));
    CHECK(aclrtLaunchCallback([](void *n) { ++*static_cast<std::atomic<int> *>(n); }, &calls, ACL_CALLBACK_BLOCK, stream));
    CHECK(aclrtSynchronizeStream(stream));
    EXPECT(calls == 1);
    server.join();
    return finish(stream);
}
