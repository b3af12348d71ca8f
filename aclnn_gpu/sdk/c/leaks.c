/* LeakSanitizer cannot see the pointers in Python's arenas, so it is told to ignore all that Python allocates. */

extern void __lsan_disable(void) __attribute__((weak)), __lsan_enable(void) __attribute__((weak));

static __thread int ignoring; /* a thread must undo each of its calls, and may not undo more */
static pthread_key_t ignoring_thread;

static void ignore_leaks(void)
{
    if (__lsan_disable && !ignoring++) __lsan_disable();
}

static void watch_leaks(void)
{
    if (__lsan_enable && !--ignoring) __lsan_enable();
}

static void end_own_thread(void *unused) { (void)unused, watch_leaks(); }

static void ignore_leaks_until_thread_ends(void)
{
    if (!__lsan_disable) return;
    ignore_leaks();
    pthread_setspecific(ignoring_thread, &ignoring_thread);
}
