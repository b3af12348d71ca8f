/* A fork from C runs none of Python's hooks. This stands for that of collectives/sockets.py, which marks the sockets
 * that must close when a rank dies, and so may not live on in its children. */

#include <dirent.h>
#include <fcntl.h>

enum { SOCKET_MARK = 33 };

static void drop_marked_sockets(void)
{
    DIR *listing = opendir("/proc/self/fd");
    if (!listing) return;
    int nothing = open("/dev/null", O_RDWR);
    for (struct dirent *entry; (entry = readdir(listing));)
        if (fcntl(atoi(entry->d_name), F_GETSIG) == SOCKET_MARK) dup3(nothing, atoi(entry->d_name), O_CLOEXEC);
    close(nothing);
    closedir(listing);
}

__attribute__((constructor)) static void watch_for_forks(void) { pthread_atfork(NULL, NULL, drop_marked_sockets); }
