/* Stands in for libnccl.so.2, by NCCL's documented signatures, and prints what CuPy hands it. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct { char internal[128]; } Id;
#define SAY(format, ...) return printf("%s" format "\n", __func__, ##__VA_ARGS__), fflush(stdout), 0
#define UNUSED(name) int name(void) { return 3; }

int ncclGetUniqueId(Id *id) { return memset(id, 0, sizeof *id), id->internal[127] = 7, 0; }
int ncclCommInitRankConfig(void **comm, int ranks, Id id, int rank, void *config)
{
    while (!id.internal[127]) pause(); /* as for ranks that never come */
    *comm = comm;
    SAY(" ranks %d id %d rank %d", ranks, id.internal[127], rank);
}
int ncclCommGetAsyncError(void *comm, int *error) { return *error = 0; }
int ncclCommAbort(void *comm) { SAY(""); }
int ncclCommDestroy(void *comm) { SAY(""); }
int ncclGroupStart(void) { SAY(""); }
int ncclGroupEnd(void) { SAY(""); }
int ncclAllReduce(size_t from, size_t to, size_t count, int type, int op, void *comm, size_t stream)
{
    SAY(" %zu to %zu count %zu type %d op %d on %zu", from, to, count, type, op, stream);
}
int ncclReduceScatter(size_t from, size_t to, size_t count, int type, int op, void *comm, size_t stream)
{
    SAY(" %zu to %zu count %zu type %d op %d on %zu", from, to, count, type, op, stream);
}
int ncclReduce(size_t from, size_t to, size_t count, int type, int op, int root, void *comm, size_t stream)
{
    SAY(" %zu to %zu count %zu type %d op %d root %d on %zu", from, to, count, type, op, root, stream);
}
int ncclBroadcast(size_t from, size_t to, size_t count, int type, int root, void *comm, size_t stream)
{
    SAY(" %zu to %zu count %zu type %d root %d on %zu", from, to, count, type, root, stream);
}
int ncclAllGather(size_t from, size_t to, size_t count, int type, void *comm, size_t stream)
{
    SAY(" %zu to %zu count %zu type %d on %zu", from, to, count, type, stream);
}
int ncclSend(size_t from, size_t count, int type, int peer, void *comm, size_t stream)
{
    SAY(" %zu count %zu type %d peer %d on %zu", from, count, type, peer, stream);
}
int ncclRecv(size_t to, size_t count, int type, int peer, void *comm, size_t stream)
{
    SAY(" %zu count %zu type %d peer %d on %zu", to, count, type, peer, stream);
}
UNUSED(ncclBcast) UNUSED(ncclCommCount) UNUSED(ncclCommCuDevice) UNUSED(ncclCommInitAll)
UNUSED(ncclCommSplit) UNUSED(ncclCommUserRank) UNUSED(ncclGetErrorString) UNUSED(ncclGetVersion)
