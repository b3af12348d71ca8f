/* AllReduce with a process for each of two ranks. The root info goes through a pipe, where MPI would broadcast it. */
#define _POSIX_C_SOURCE 200809L
#include <sys/wait.h>
#include <unistd.h>

#include "rank.h"

int main(void)
{
    int ends[2], status = 0;
    EXPECT(pipe(ends) == 0);
    pid_t child = fork(); /* before the first call */
    EXPECT(child >= 0);
    uint32_t rank = child ? 0 : 1, devices;
    FILE *channel = fdopen(ends[1 - rank], rank ? "r" : "w");
    close(ends[rank]);

    HcclRootInfo root;
    CHECK(aclInit(NULL));
    CHECK(aclrtGetDeviceCount(&devices));
    if (rank == 0) CHECK(HcclGetRootInfo(&root));
    EXPECT((rank ? fread(&root, sizeof root, 1, channel) : fwrite(&root, sizeof root, 1, channel)) == 1);
    fclose(channel);

    be_rank(rank, 2, (int32_t)(rank % devices), &root);
    CHECK(aclFinalize());
    if (child) {
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
        puts("ok");
    }
    return 0;
}
