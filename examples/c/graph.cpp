// A graph that draws a dropout mask and then advances its own offset, so that each replay draws another.
#include <vector>

#include "aclnnop/aclnn_add.h"
#include "aclnnop/aclnn_dropout_gen_mask.h"
#include "common.h"

int main()
{
    aclrtStream stream = start();
    int64_t length = 1024, seven = 7, zero = 0, step = 1;
    std::vector<uint8_t> latest(128), previous(128);
    Matrix seed = upload(&seven, 1, 1, ACL_INT64), offset = upload(&zero, 1, 1, ACL_INT64);
    Matrix mask = upload(latest.data(), 1, 128, ACL_UINT8);
    aclIntArray *shape = aclCreateIntArray(&length, 1);
    aclScalar *one = aclCreateScalar(&step, ACL_INT64);

    uint64_t size;  // neither operator needs a workspace here
    aclOpExecutor *executor;
    aclmdlRI graph;
    CHECK(aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    CHECK(aclnnDropoutGenMaskV2TensorGetWorkspaceSize(shape, 0.5, seed.tensor, offset.tensor, 0, ACL_FLOAT, mask.tensor,
                                                      &size, &executor));
    CHECK(aclnnDropoutGenMaskV2Tensor(nullptr, size, executor, stream));
    CHECK(aclnnInplaceAddsGetWorkspaceSize(offset.tensor, one, one, &size, &executor));
    CHECK(aclnnInplaceAdds(nullptr, size, executor, stream));
    CHECK(aclmdlRICaptureEnd(stream, &graph));

    for (int64_t replay = 0; replay < 3; replay++) {
        CHECK(aclmdlRIExecuteAsync(graph, stream));
        CHECK(aclrtSynchronizeStream(stream));
        latest.swap(previous);
        download(mask, latest.data());
        EXPECT(latest != previous);
    }
    download(offset, &step);
    EXPECT(step == 3);

    CHECK(aclmdlRIDestroy(graph));
    CHECK(aclDestroyScalar(one));
    CHECK(aclDestroyIntArray(shape));
    for (Matrix matrix : {seed, offset, mask}) release(matrix);
    return finish(stream);
}
