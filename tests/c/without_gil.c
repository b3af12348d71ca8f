/* Repeats calls on one thread while another holds the GIL, so they finish only if they run no Python code. */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "aclnnop/aclnn_add.h"
#include "aclnnop/aclnn_frac.h"
#include "aclnnop/aclnn_index_select.h"
#include "common.h"

volatile int is_warm;
static volatile int is_held, is_done;

static aclTensor *vector(float *data, aclDataType dtype)
{
    const int64_t length = 4;
    return aclCreateTensor(&length, 1, dtype, NULL, 0, ACL_FORMAT_ND, &length, 1, data);
}

/* Three launches: floats 0 to 3 gain twice 4 to 7; 8 to 11 select among them, into 12 to 15; and the kept executor's. */
static void round_of_calls(float *memory, aclOpExecutor *kept, aclrtStream stream)
{
    uint64_t size;
    aclOpExecutor *executor;
    float two = 2;
    aclScalar *alpha = aclCreateScalar(&two, ACL_FLOAT);
    aclTensor *tensors[4];
    for (int k = 0; k < 4; k++) tensors[k] = vector(memory + 4 * k, k == 2 ? ACL_INT32 : ACL_FLOAT);
    CHECK(aclnnInplaceAddGetWorkspaceSize(tensors[0], tensors[1], alpha, &size, &executor));
    CHECK(aclnnInplaceAdd(NULL, size, executor, stream));
    CHECK(aclnnIndexSelectGetWorkspaceSize(tensors[0], 0, tensors[2], tensors[3], &size, &executor));
    CHECK(aclnnIndexSelect(NULL, size, executor, stream));
    CHECK(aclnnFrac(NULL, 0, kept, stream));
    for (int k = 0; k < 4; k++) CHECK(aclDestroyTensor(tensors[k]));
    CHECK(aclDestroyScalar(alpha));
}

/* Call it without the GIL. It makes three rounds to warm up, and then `rounds` more. */
void repeat(int rounds, float *memory, aclrtContext context, aclrtStream stream)
{
    uint64_t size;
    aclOpExecutor *kept;
    CHECK(aclrtSetCurrentContext(context));
    CHECK(aclnnFracGetWorkspaceSize(vector(memory + 12, ACL_FLOAT), vector(memory + 16, ACL_FLOAT), &size, &kept));
    CHECK(aclSetAclOpExecutorRepeatable(kept));
    for (int k = 0; k < 3; k++) round_of_calls(memory, kept, stream);
    for (is_warm = 1; !is_held;) continue;
    while (rounds--) round_of_calls(memory, kept, stream);
    CHECK(aclDestroyAclOpExecutor(kept));
    is_done = 1;
}

/* Call it with the GIL. Returns whether those rounds finished meanwhile. */
int hold_the_gil(int seconds)
{
    time_t end = time(NULL) + seconds;
    for (is_held = 1; !is_done && time(NULL) < end;) continue;
    return is_done;
}
