/* Makes a client release the GIL while it is blocked, when a Python program hosts us.
 *
 * CANN needs no GIL, so a client may keep it while it waits for a thread that is calling CANN. torch_npu does, for its
 * task queue and for its allocator's mutex. Here that thread needs the GIL, and both would wait for ever. So when a
 * library first calls us, its imports of blocking functions are bound to the wrappers below. No file changes. */

/* A name for the wrapper, the symbol, and whether a call with the first argument `first` may block. */
#define WAITS(X) \
    X(read, "read", true) \
    X(eventfd_read, "eventfd_read", true) \
    X(sem_wait, "sem_wait", true) \
    X(sleep, "sleep", true) \
    X(usleep, "usleep", true) \
    X(nanosleep, "nanosleep", true) \
    X(join, "pthread_join", true) \
    X(cond_wait, "pthread_cond_wait", true) \
    X(cond_timedwait, "pthread_cond_timedwait", true) \
    X(cond_clockwait, "pthread_cond_clockwait", true) \
    X(std_join, "_ZNSt6thread4joinEv", true) \
    X(std_condition, STD_CONDITION_WAIT, true) \
    X(std_future, "_ZNSt28__atomic_futex_unsigned_base19_M_futex_wait_untilEPjjbNSt6chrono8durationIlSt5ratioILl1ELl1EEEE" \
                  "NS2_IlS3_ILl1ELl1000000000EEEE", true) \
    X(pool_wait, "_ZN3c1010ThreadPool16waitWorkCompleteEv", true) /* for the threads that destroy events */ \
    X(once, "pthread_once", *(volatile int *)first & 1) /* while another thread initialises */ \
    X(guard, "__cxa_guard_acquire", ((volatile char *)first)[1])
#define LOCKS(X) \
    X(pthread_mutex_lock, pthread_mutex_trylock) \
    X(pthread_rwlock_rdlock, pthread_rwlock_tryrdlock) \
    X(pthread_rwlock_wrlock, pthread_rwlock_trywrlock)
#define STD_CONDITION_WAIT "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE"

static long call_without_gil(any_function *function, void *first, long b, long c, long d, long e, long f)
{
    void *state = Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : NULL;
    long result = function(first, b, c, d, e, f);
    if (state) PyEval_RestoreThread(state); /* which keeps errno */
    return result;
}

#define DEFINE_WAIT(name, symbol, may_block) \
    static any_function *real_##name; \
    static long wrapped_##name(void *first, long b, long c, long d, long e, long f) \
    { \
        return may_block ? call_without_gil(real_##name, first, b, c, d, e, f) : real_##name(first, b, c, d, e, f); \
    }
#define DEFINE_LOCK(name, attempt) \
    static any_function *real_##name; \
    static long wrapped_##name(void *lock) \
    { \
        int result = attempt(lock); \
        return result == EBUSY ? call_without_gil(real_##name, lock, 0, 0, 0, 0, 0) : result; \
    }
WAITS(DEFINE_WAIT)
LOCKS(DEFINE_LOCK)

#define LIST_WAIT(name, symbol, may_block) {symbol, &real_##name, wrapped_##name},
#define LIST_LOCK(name, attempt) {#name, &real_##name, wrapped_##name},
static const struct wrapper WRAPPERS[] = {WAITS(LIST_WAIT) LOCKS(LIST_LOCK)};

/* With the GIL. After a tail call, the return address may be in Python or in the C or C++ library, which are no clients. */
static void note_client(void *return_address)
{
    enum { MOST_CALLERS = 64 };
    static struct range callers[MOST_CALLERS];
    static int count;
    struct library library = {(uintptr_t)return_address};
    for (int k = 0; k < count; k++)
        if (is_within(callers[k], library.address)) return;
    if (!return_address || count == MOST_CALLERS || !dl_iterate_phdr(find_library, &library)) return;
    callers[count++] = library.whole;
    void *others[] = {Py_IsInitialized, note_client, find_symbol("pthread_create"), find_symbol(STD_CONDITION_WAIT)};
    for (size_t k = 0; k < sizeof others / sizeof *others; k++)
        if (is_within(library.whole, (uintptr_t)others[k])) return;
    rebind(&library, WRAPPERS, sizeof WRAPPERS / sizeof *WRAPPERS);
}
