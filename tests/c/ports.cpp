// What a replay must get right when streams, threads, memory and descriptors change around it.
#include <cstring>
#include <thread>
#include <vector>

#include "aclnnop/aclnn_add.h"
#include "aclnnop/aclnn_index_select.h"
#include "common.h"

static bool is_simulated;

static bool is_on_gpu(void) { return std::strcmp(getenv("BACKEND"), "cpu"); }

static aclTensor *vector(void *data, int64_t length = 4, aclDataType dtype = ACL_FLOAT)
{
    return aclCreateTensor(&length, 1, dtype, nullptr, 0, ACL_FORMAT_ND, &length, 1, data);
}

static float *zeros(size_t count = 16)
{
    void *data;
    CHECK(aclrtMalloc(&data, 4 * count, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclrtMemset(data, 4 * count, 0, 4 * count));
    return (float *)data;
}

static float first_of(float *data, aclrtStream stream)
{
    float value;
    CHECK(aclrtSynchronizeStream(stream));
    CHECK(aclrtMemcpy(&value, 4, data, 4, ACL_MEMCPY_DEVICE_TO_HOST));
    return value;
}

static aclOpExecutor *increment_of(aclTensor *tensor, float amount = 1)
{
    uint64_t size;
    aclOpExecutor *executor;
    float one = 1;
    aclScalar *other = aclCreateScalar(&amount, ACL_FLOAT), *alpha = aclCreateScalar(&one, ACL_FLOAT);
    CHECK(aclnnInplaceAddsGetWorkspaceSize(tensor, other, alpha, &size, &executor));
    CHECK(aclDestroyScalar(other));
    CHECK(aclDestroyScalar(alpha));
    return executor;
}

static aclnnStatus increment(float *data, aclrtStream stream, int64_t length = 4, float amount = 1)
{
    aclTensor *tensor = vector(data, length);
    aclOpExecutor *executor = increment_of(tensor, amount);
    CHECK(aclDestroyTensor(tensor));
    return aclnnInplaceAdds(nullptr, 0, executor, stream);
}

static aclrtStream new_stream(void)
{
    aclrtStream stream;
    CHECK(aclrtCreateStream(&stream));
    return stream;
}

// Small calls run at once, large ones wait, and copies and waits go through Python. None may be lost or overlap.
static void threads_share_a_stream(aclrtStream stream)
{
    const int rounds = is_simulated ? 20 : 2000, large = is_simulated ? 256 : 1 << 17;
    aclrtContext context;
    CHECK(aclrtGetCurrentContext(&context));
    float *total = zeros(large), *spare = zeros();
    std::vector<std::thread> threads;
    for (int number = 0; number < 4; number++)
        threads.emplace_back([=] {
            CHECK(aclrtSetCurrentContext(context));
            for (int k = 0; k < rounds; k++) {
                CHECK(increment(total, stream, (k + number) % 97 ? 4 : large));
                if (k % 53 == number) CHECK(aclrtMemcpyAsync(spare, 4, total, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
                if (k % 201 == number) CHECK(aclrtSynchronizeStream(stream));
                if (k % 89 != number) continue;
                float *passing = zeros();
                for (int twice = 0; twice < 2; twice++) CHECK(increment(passing, stream));
                CHECK(aclrtFree(passing));
            }
        });
    for (auto &thread : threads) thread.join();
    EXPECT(first_of(total, stream) == 4 * rounds);
}

static void replays_wait_behind_an_event(aclrtStream stream)
{
    aclrtStream other = new_stream();
    aclrtEvent event;
    aclrtStreamStatus status;
    float *data = zeros(), *early = zeros();
    CHECK(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
    for (float *each : {data, early}) CHECK(increment(each, stream));
    CHECK(aclrtSynchronizeStream(stream));
    CHECK(aclrtStreamWaitEvent(stream, event));
    for (int k = 0; k < 5; k++) CHECK(increment(data, stream));
    CHECK(increment(early, stream));
    CHECK(aclrtFree(early));
    float *later = zeros(); // which must not be the block that waiting work uses
    EXPECT(!aclrtStreamQuery(stream, &status) && status == ACL_STREAM_STATUS_NOT_READY && first_of(data, other) == 1);
    CHECK(aclrtRecordEvent(event, other));
    EXPECT(first_of(data, stream) == 6 && first_of(later, stream) == 0);

    CHECK(aclrtResetEvent(event, stream));
    CHECK(aclrtSynchronizeStream(stream));
    for (int k = 0; k < 2; k++) CHECK(increment(data, other));
    CHECK(aclrtSynchronizeStream(other));
    CHECK(aclrtStreamWaitEvent(other, event));
    CHECK(increment(data, other));
    CHECK(aclrtDestroyStreamForce(other));
    CHECK(aclrtRecordEvent(event, stream));
    EXPECT(increment(data, other) && first_of(data, stream) == 8);
}

static void the_null_stream_is_each_contexts_own(aclrtStream stream)
{
    aclrtContext own, other;
    float *data = zeros();
    CHECK(aclrtGetCurrentContext(&own));
    for (int turn = 0; turn < 3; turn++) {
        for (int k = 0; k < 3; k++) CHECK(increment(data, nullptr));
        EXPECT(first_of(data, nullptr) == 6 * turn + 3);
        CHECK(aclrtCreateContext(&other, 0));
        for (int k = 0; k < 3; k++) CHECK(increment(data, nullptr));
        EXPECT(first_of(data, nullptr) == 6 * turn + 6 && increment(data, stream) == 107003);
        CHECK(aclrtDestroyContext(other));
        EXPECT(increment(data, nullptr) == 107002);
        CHECK(aclrtSetCurrentContext(own));
    }
}

static void a_tensor_moves_between_the_phases(aclrtStream stream)
{
    float *here = zeros(), *there = zeros();
    for (int turn = 1; turn <= 3; turn++) {
        CHECK(increment(here, stream));
        aclTensor *tensor = vector(here);
        aclOpExecutor *executors[] = {increment_of(tensor), increment_of(tensor, 10)};
        CHECK(aclSetRawTensorAddr(tensor, there));
        CHECK(aclDestroyTensor(tensor));
        for (aclOpExecutor *executor : executors) CHECK(aclnnInplaceAdds(nullptr, 0, executor, stream));
        EXPECT(first_of(here, stream) == turn && first_of(there, stream) == 11 * turn);
    }
}

static aclnnStatus select(float *data, int32_t *index, aclrtStream stream)
{
    uint64_t size;
    aclOpExecutor *executor;
    CHECK(aclnnIndexSelectGetWorkspaceSize(vector(data), 0, vector(index, 1, ACL_INT32), vector(data + 8, 1), &size, &executor));
    return aclnnIndexSelect(nullptr, size, executor, stream);
}

static void bad_data_is_told_to_its_own_stream(aclrtStream stream)
{
    const int32_t values[] = {1, 0, 0, 0, 77};
    int32_t *indices = (int32_t *)zeros();
    CHECK(aclrtMemcpy(indices, sizeof values, values, sizeof values, ACL_MEMCPY_HOST_TO_DEVICE));
    aclrtStream streams[] = {stream, new_stream()};
    float *data[] = {zeros(), zeros()};
    for (int turn = 0; turn < 4; turn++) {
        int bad = turn % 2;
        for (int k = 0; k < 2; k++) CHECK(select(data[k], indices + 4 * (k == bad), streams[k]));
        CHECK(aclrtSynchronizeStream(streams[!bad]));
        EXPECT(aclrtSynchronizeStream(streams[bad]) == 507018);
        const char *message = aclGetRecentErrMsg();
        EXPECT(std::strstr(message, "holds 77") && std::strstr(message, "aclnnIndexSelect") && std::strstr(message, "ports"));
        CHECK(aclrtSynchronizeStream(streams[bad]));
    }

    aclrtContext own, halting;
    CHECK(aclrtGetCurrentContext(&own));
    CHECK(aclrtCreateContext(&halting, 0));
    aclrtStream stopping = new_stream(), bystander = new_stream();
    CHECK(aclrtSetStreamFailureMode(stopping, ACL_STOP_ON_FAILURE));
    for (int k = 0; k < 3; k++) CHECK(increment(data[1], bystander) | select(data[0], indices, stopping));
    float *large = zeros(1 << 17);
    for (int k = 0; k < 2; k++) CHECK(increment(large, stopping, is_simulated ? 4 : 1 << 17)); // so that the rest wait
    CHECK(select(data[0], indices + 4, stopping));
    increment(large, stopping); // which is refused or dropped on a CPU
    EXPECT(aclrtSynchronizeStream(stopping) == 507018 && std::strstr(aclGetRecentErrMsg(), "holds 77"));
    EXPECT(is_on_gpu() || first_of(large, stream) == 2);
    EXPECT(increment(data[1], bystander) == 507018 && select(data[0], indices, stopping) == 507018);
    CHECK(aclrtDestroyContext(halting));
    CHECK(aclrtSetCurrentContext(own));
}

// Python plans a call whose tensors overlap, and its executor must follow them too.
static void an_overlapping_tensor_moves(aclrtStream stream)
{
    float *here = zeros(), *there = zeros(), one = 1;
    for (int turn = 1; turn <= 3; turn++) {
        uint64_t size;
        aclOpExecutor *executor;
        aclScalar *unit = aclCreateScalar(&one, ACL_FLOAT);
        aclTensor *x = vector(here + 1), *out = vector(here);
        CHECK(aclnnAddsGetWorkspaceSize(x, unit, unit, out, &size, &executor));
        CHECK(aclSetOutputTensorAddr(executor, 0, out, there + turn));
        CHECK(aclnnAdds(zeros(1024), size, executor, stream));
        EXPECT(first_of(here, stream) == 0 && first_of(there + turn + 3, stream) == 1);
    }
}

// More of each than the library has room for.
static void crowds(aclrtStream stream)
{
    float *data = zeros();
    std::vector<aclTensor *> tensors;
    for (int k = 0; k < 20000; k++) tensors.push_back(vector(data));
    for (aclTensor *tensor : {tensors.front(), tensors.back()}) CHECK(aclnnInplaceAdds(nullptr, 0, increment_of(tensor), stream));
    for (aclTensor *tensor : tensors) CHECK(aclDestroyTensor(tensor));
    EXPECT(aclDestroyTensor(tensors.front()) == 161002 && aclDestroyTensor(tensors.back()) == 161002 && first_of(data, stream) == 2);

    for (int k = 1; k <= 70; k++) {
        aclrtStream each = new_stream();
        for (int twice = 0; twice < 2; twice++) CHECK(increment(data, each));
        EXPECT(first_of(data, each) == 2 + 2 * k);
    }
    if (is_simulated) return;

    std::vector<float *> blocks;
    for (int k = 0; k < 2100; k++) blocks.push_back(zeros());
    for (int twice = 0; twice < 2; twice++)
        for (float *block : blocks) CHECK(increment(block, stream));
    for (float *block : blocks) EXPECT(first_of(block, stream) == 2 && !aclrtFree(block));

    float *sum = zeros();
    for (int k = 0; k < 20000; k++) CHECK(increment(sum, stream, 4, k % 2 ? 1 - k : k));
    EXPECT(first_of(sum, stream) == 0);
}

int main()
{
    is_simulated = getenv("SIMGPU");
    aclrtStream stream = start();
    threads_share_a_stream(stream);
    replays_wait_behind_an_event(stream);
    the_null_stream_is_each_contexts_own(stream);
    a_tensor_moves_between_the_phases(stream);
    an_overlapping_tensor_moves(stream);
    bad_data_is_told_to_its_own_stream(stream);
    crowds(stream);
    return finish(stream);
}
