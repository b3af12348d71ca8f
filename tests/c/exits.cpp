// Ends in the way that its argument names, with status 7, and frees memory from a static destructor.
#include <sys/wait.h>
#include <unistd.h>

#include <string>
#include <thread>
#include <vector>

#include "aclnnop/aclnn_cast.h"
#include "aclnnop/aclnn_frac.h"
#include "aclnnop/aclnn_neg.h"
#include "common.h"

static struct Owner {
    void *memory;
    ~Owner() { std::printf("freed: %d\n", aclrtFree(memory)); }
} owner;

// Finishes the work that `main` left, and then runs an operator that the program has not used before.
static struct Finisher {
    aclrtStream stream;
    Matrix x;
    ~Finisher()
    {
        if (!stream) return;
        float first;
        CHECK(aclrtSynchronizeStream(stream));
        RUN(stream, aclnnNeg, x.tensor, x.tensor);
        CHECK(aclrtSynchronizeStream(stream));
        CHECK(aclrtMemcpy(&first, 4, x.data, 4, ACL_MEMCPY_DEVICE_TO_HOST));
        std::printf("%g\n", first);
    }
} finisher;

static void compile_for_ever()
{
    CHECK(aclrtSetDevice(0));
    const double zeros[2] = {};
    for (;;)
        for (aclDataType from : {ACL_INT8, ACL_FLOAT16, ACL_DOUBLE, ACL_INT32})
            for (aclDataType to : {ACL_BF16, ACL_INT16, ACL_BOOL, ACL_FLOAT})
                RUN(nullptr, aclnnCast, upload(zeros, 1, 2, from).tensor, to, upload(zeros, 1, 2, to).tensor);
}

int main(int, char **arguments)
{
    const std::string how = arguments[1];
    aclrtStream stream = start();
    CHECK(aclrtMalloc(&owner.memory, 64, ACL_MEM_MALLOC_HUGE_FIRST));
    if (how == "while compiling") {
        std::thread(compile_for_ever).detach();
        usleep(900000);
        return 7;
    }
    if (how == "after a fork") {
        int status;
        if (!fork()) _exit(aclrtSynchronizeStream(stream) == ACL_ERROR_INTERNAL_ERROR ? 7 : 1);
        wait(&status);
        return WEXITSTATUS(status);
    }
    std::vector<float> values(1 << 18, 2.25f);
    Matrix x = upload(values.data(), 1, 1 << 18, ACL_FLOAT);
    for (int k = 0; k < 200; k++) {
        uint64_t size;
        aclOpExecutor *executor;
        CHECK(aclnnInplaceFracGetWorkspaceSize(x.tensor, &size, &executor));
        CHECK(aclnnInplaceFrac(nullptr, size, executor, stream));
    }
    if (how == "with a late operator") finisher.stream = stream, finisher.x = x;
    if (how == "from another thread") std::thread([] { std::exit(7); }).join();
    return 7;
}
