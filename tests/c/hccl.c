/* HCCL's arguments and results, through the C library. */
#define _POSIX_C_SOURCE 200809L
#include <stddef.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"
#include "hccl/hccl.h"

static int count_sockets(void)
{
    struct stat status;
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        count += !fstat(descriptor, &status) && S_ISSOCK(status.st_mode);
    return count;
}

int main(void)
{
    aclrtStream stream = start();
    HcclComm world, part;
    HcclCommConfig config;
    HcclConfigValue value = {1};
    HcclResult error;
    char name[COMM_NAME_MAX_LENGTH];
    int32_t device = 0;
    uint32_t rank = 0, size;
    EXPECT(sizeof(HcclRootInfo) == 4108 && sizeof config == 2232 && offsetof(HcclCommConfig, hcclExecTimeOut) == 316);
    CHECK(HcclSetConfig(HCCL_DETERMINISTIC, value));
    value.value = 0;
    EXPECT(HcclGetConfig(HCCL_DETERMINISTIC, &value) == HCCL_SUCCESS && value.value == 1);

    HcclCommConfigInit(&config);
    strcpy(config.hcclCommName, "part");
    int sockets = count_sockets(), outcome;
    CHECK(HcclCommInitAll(1, &device, &world));
    CHECK(HcclCreateSubCommConfig(&world, 1, &rank, UINT64_MAX, 0, &config, &part));
    EXPECT(HcclGetCommName(part, name) == HCCL_SUCCESS && !strcmp(name, "part"));
    EXPECT(HcclGetRankSize(world, &size) == HCCL_SUCCESS && size == 1);
    EXPECT(HcclGetRankId(world, NULL) == HCCL_E_PTR && strstr(aclGetRecentErrMsg(), "rank is NULL"));
    EXPECT(strstr(HcclGetErrorString(HCCL_E_TIMEOUT), "in time"));

    pid_t child = fork(); /* which must not keep a dead rank's sockets open */
    if (!child) _exit(count_sockets() != sockets);
    EXPECT(waitpid(child, &outcome, 0) == child && outcome == 0 && count_sockets() > sockets);

    int32_t values[] = {1, 2, 3};
    Matrix matrix = upload(values, 1, 3, ACL_INT32);
    const uint64_t zero = 0, one = 1, two = 2;
    const HcclDataType type = HCCL_DATA_TYPE_INT32;
    HcclSendRecvItem items[] = {{HCCL_RECV, matrix.data, 1, type, 0}, {HCCL_SEND, (int32_t *)matrix.data + 1, 1, type, 0}};
    CHECK(HcclAlltoAllV(matrix.data, &one, &zero, type, matrix.data, &one, &two, type, part, stream));
    CHECK(HcclBatchSendRecv(items, 2, world, stream));
    CHECK(aclrtSynchronizeStream(stream));
    download(matrix, values);
    EXPECT(values[0] == 2 && values[1] == 2 && values[2] == 1);
    EXPECT(HcclGetCommAsyncError(part, &error) == HCCL_SUCCESS && error == HCCL_SUCCESS);
    release(matrix);
    return finish(stream); /* and the exit ends the communicators */
}
