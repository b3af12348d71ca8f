/* What the examples share. It is valid C and C++. */
#ifndef COMMON_H
#define COMMON_H

#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"
#include "aclnn/aclnn_base.h"

#define CHECK(call) check((call) == ACL_SUCCESS, #call, __LINE__)
#define EXPECT(condition) check((condition), #condition, __LINE__)

static inline void check(bool holds, const char *what, int line)
{
    if (!holds) {
        const char *message = aclGetRecentErrMsg();
        fprintf(stderr, "line %d: %s failed. %s\n", line, what, message ? message : "");
        exit(1);
    }
}

static inline aclrtStream start(void)
{
    aclrtStream stream;
    CHECK(aclInit(NULL));
    CHECK(aclrtSetDevice(0));
    CHECK(aclrtCreateStream(&stream));
    return stream;
}

static inline int finish(aclrtStream stream)
{
    CHECK(aclrtDestroyStream(stream));
    CHECK(aclrtResetDevice(0));
    CHECK(aclFinalize());
    puts("ok");
    return 0;
}

/* A row-major matrix in device memory. */
typedef struct {
    aclTensor *tensor;
    void *data;
    size_t bytes;
} Matrix;

static inline Matrix upload(const void *values, int64_t rows, int64_t columns, aclDataType dtype)
{
    const int64_t shape[] = {rows, columns}, strides[] = {columns, 1};
    Matrix matrix;
    matrix.bytes = (size_t)(rows * columns) * aclDataTypeSize(dtype);
    CHECK(aclrtMalloc(&matrix.data, matrix.bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclrtMemcpy(matrix.data, matrix.bytes, values, matrix.bytes, ACL_MEMCPY_HOST_TO_DEVICE));
    matrix.tensor = aclCreateTensor(shape, 2, dtype, strides, 0, ACL_FORMAT_ND, shape, 2, matrix.data);
    return matrix;
}

static inline void download(Matrix matrix, void *values)
{
    CHECK(aclrtMemcpy(values, matrix.bytes, matrix.data, matrix.bytes, ACL_MEMCPY_DEVICE_TO_HOST));
}

static inline void release(Matrix matrix)
{
    CHECK(aclDestroyTensor(matrix.tensor));
    CHECK(aclrtFree(matrix.data));
}

/* Both phases of an operator, and a wait for it. */
#define RUN(stream, op, ...) \
    do { \
        uint64_t size; \
        aclOpExecutor *executor; \
        void *workspace = NULL; \
        CHECK(op##GetWorkspaceSize(__VA_ARGS__, &size, &executor)); \
        if (size) CHECK(aclrtMalloc(&workspace, size, ACL_MEM_MALLOC_HUGE_FIRST)); \
        CHECK(op(workspace, size, executor, stream)); \
        CHECK(aclrtSynchronizeStream(stream)); \
        if (size) CHECK(aclrtFree(workspace)); \
    } while (0)

#endif
