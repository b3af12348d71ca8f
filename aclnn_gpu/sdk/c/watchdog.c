/* Breaks deadlocks between the GIL and a client's own locks, when a Python program hosts us.
 *
 * CANN needs no GIL, so a client may keep it while it waits for a thread that is calling CANN. torch_npu does, for its
 * task queue and for its allocator's mutex. Here that thread needs the GIL. So when calls stand still and the GIL is
 * not to be had, its holder is sent SIGURG. If the handler finds its thread blocked in the client's own code, where
 * the client might as well have released the GIL, it lends the GIL out for a while. Anywhere else it does nothing. */

enum { TICK_MICROSECONDS = 1000, IDLE_TICKS = 20, LONGEST_LOAN_TICKS = 20, SIGNAL_PATIENCE_TICKS = 1000 };
enum { TICKS_BEFORE_ASKING_ALL = 32, MOST_LIBRARIES = 16, MOST_FRAMES = 16 };

struct libraries {
    struct { uintptr_t low, high; } code[MOST_LIBRARIES];
    atomic_int count;
};

static struct libraries clients, runtimes; /* those that have called us; C's and C++'s, through which they block */
static atomic_int calls_under_way, lenders;
static atomic_uint calls_finished;
static atomic_bool is_watching, is_probing;
static sem_t probes_wanted;

static bool holds(struct libraries *set, void *address)
{
    for (int k = 0; k < set->count; k++)
        if (set->code[k].low <= (uintptr_t)address && (uintptr_t)address < set->code[k].high) return true;
    return false;
}

static int add_library(struct dl_phdr_info *library, size_t size, void *return_address)
{
    static const char *const RUNTIMES[] = {"/libc.so", "/libpthread.so", "/libstdc++.so", "/libgcc_s.so", "vdso"};
    bool is_runtime = false;
    for (size_t k = 0; k < sizeof RUNTIMES / sizeof *RUNTIMES; k++) is_runtime |= !!strstr(library->dlpi_name, RUNTIMES[k]);
    struct libraries *set = is_runtime ? &runtimes : &clients;
    for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++) {
        uintptr_t low = library->dlpi_addr + segment->p_vaddr, high = low + segment->p_memsz;
        bool is_wanted = is_runtime || (uintptr_t)return_address - low < high - low;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && is_wanted && set->count < MOST_LIBRARIES &&
            !holds(set, (void *)low))
            set->code[set->count].low = low, set->code[set->count].high = high, set->count++;
    }
    return (void)size, 0;
}

/* With the GIL. Python's own code must never be made to lend it. */
static void note_client(void *return_address)
{
    if (return_address && !holds(&clients, return_address) && !holds(&runtimes, return_address) &&
        !is_in_python(return_address))
        dl_iterate_phdr(add_library, return_address);
}

/* Whether the signal cut a wait short: one that is about to be restarted, or one that has failed with EINTR. */
static bool was_waiting(const ucontext_t *context)
{
#if defined __x86_64__
    static const char SYSTEM_CALL[2] = "\x0f\x05";
    char *next = (char *)context->uc_mcontext.gregs[REG_RIP];
    long result = context->uc_mcontext.gregs[REG_RAX], number = result;
#elif defined __aarch64__
    static const char SYSTEM_CALL[4] = "\x01\0\0\xd4";
    char *next = (char *)context->uc_mcontext.pc;
    long result = (long)context->uc_mcontext.regs[0], number = (long)context->uc_mcontext.regs[8];
#else
    static const char SYSTEM_CALL[1] = "";
    char *next = NULL; /* no client is built for this processor */
    long result = 0, number = 0;
#endif
    if (!holds(&runtimes, next)) return false;
    if (result == -EINTR && !memcmp(next - sizeof SYSTEM_CALL, SYSTEM_CALL, sizeof SYSTEM_CALL)) return true;
    return (number == SYS_futex || number == SYS_read) && !memcmp(next, SYSTEM_CALL, sizeof SYSTEM_CALL);
}

static void sleep_for(int ticks) { nanosleep(&(struct timespec){0, 1000L * TICK_MICROSECONDS * ticks}, NULL); }

static void lend_gil(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info;
    if (!was_waiting(context) || !Py_IsInitialized() || !PyGILState_Check()) return;
    int saved_errno = errno, depth = 0;
    void *frames[MOST_FRAMES];
    int count = backtrace(frames, MOST_FRAMES);
    while (depth < count && !holds(&runtimes, frames[depth])) depth++; /* this handler */
    while (depth < count && holds(&runtimes, frames[depth])) depth++;
    if (depth < count && holds(&clients, frames[depth])) {
        lenders++; /* who may in turn find the GIL held by a thread that waits for one of their locks */
        void *state = PyEval_SaveThread();
        for (int tick = 0; tick < LONGEST_LOAN_TICKS; tick++) {
            unsigned before = calls_finished;
            sleep_for(1);
            if (!calls_under_way && calls_finished == before) break;
        }
        PyEval_RestoreThread(state);
        lenders--;
    }
    errno = saved_errno;
}

static void *probe_gil(void *unused)
{
    ignore_leaks();
    PyGILState_Ensure();
    for (;;) {
        void *state = PyEval_SaveThread();
        is_probing = false;
        while (sem_wait(&probes_wanted)) continue;
        PyEval_RestoreThread(state); /* which ends this thread once Python shuts down */
    }
    return unused;
}

/* Python does not tell who holds the GIL. It is nearly always the main thread. */
static void ask_for_gil(bool of_all_threads)
{
    DIR *threads = of_all_threads ? opendir("/proc/self/task") : NULL;
    if (!threads) {
        syscall(SYS_tgkill, getpid(), getpid(), SIGURG);
        return;
    }
    for (struct dirent *thread; (thread = readdir(threads));)
        if (atoi(thread->d_name)) syscall(SYS_tgkill, getpid(), atoi(thread->d_name), SIGURG);
    closedir(threads);
}

static void *watch(void *unused)
{
    unsigned finished = 0, still = 0, refused = 0, holding = 0; /* the last three count ticks */
    while (Py_IsInitialized()) {
        bool is_busy = calls_under_way || lenders || calls_finished != finished;
        finished = calls_finished;
        sleep_for(is_busy ? 1 : IDLE_TICKS);
        if (!is_busy || ++holding % IDLE_TICKS == 0) are_handlers_checked = false;
        if (!held_signals && holding >= IDLE_TICKS) holding = 0;
        is_overdue = holding > SIGNAL_PATIENCE_TICKS;

        still = (calls_under_way || lenders) && calls_finished == finished ? still + 1 : 0;
        refused = still && is_probing ? refused + 1 : 0;
        if (refused && (refused < TICKS_BEFORE_ASKING_ALL || refused % TICKS_BEFORE_ASKING_ALL == 0))
            ask_for_gil(refused >= TICKS_BEFORE_ASKING_ALL);
        else if (!refused && still % IDLE_TICKS == 2 && !is_probing)
            is_probing = true, sem_post(&probes_wanted);
    }
    return unused;
}

/* With the GIL. */
static void start_watching(void)
{
    struct sigaction action = {.sa_sigaction = lend_gil, .sa_flags = SA_SIGINFO | SA_RESTART}, theirs;
    sigset_t all, before;
    void *frame;
    backtrace(&frame, 1); /* whose first call loads a library */
    sigaction(SIGURG, NULL, &theirs);
    if (theirs.sa_handler == SIG_DFL) sigaction(SIGURG, &action, NULL);
    else if (theirs.sa_sigaction != lend_gil)
        fputs("aclnn-gpu: the program handles SIGURG, so a client that waits with the GIL held can hang\n", stderr);
    sem_init(&probes_wanted, 0, 0);
    is_watching = is_probing = true;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_t thread;
    if (!pthread_create(&thread, NULL, probe_gil, NULL)) pthread_detach(thread);
    if (!pthread_create(&thread, NULL, watch, NULL)) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
