// A client that waits for one of its own threads, which is calling us. Python calls it with the GIL held.
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <string>
#include <thread>

#include "acl/acl.h"

extern "C" int wait_with(const char *name)
{
    std::string how = name;
    std::mutex mutex;
    std::condition_variable changed;
    std::promise<void> promise;
    std::atomic<bool> has_started(false), is_done(false);
    uint32_t count = 0;
    aclrtGetSocName();
    std::thread thread([&] {
        std::unique_lock<std::mutex> lock(mutex, std::defer_lock);
        if (how == "a mutex") lock.lock();
        has_started = true;
        aclrtGetDeviceCount(&count);
        if (how != "a mutex") lock.lock();
        is_done = true;
        changed.notify_all();
        promise.set_value();
    });
    while (!has_started) continue;
    if (how == "a future") promise.get_future().wait();
    while (how == "sleeps" && !is_done) usleep(100);
    if (how == "a mutex" || how == "a condition") {
        std::unique_lock<std::mutex> lock(mutex);
        changed.wait(lock, [&] { return is_done.load(); });
    }
    thread.join();
    return count;
}
