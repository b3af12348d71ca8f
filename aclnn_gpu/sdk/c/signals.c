/* Keeps a hosting Python's signal handlers out of our calls.
 *
 * Python would run them inside our own Python code, so that Ctrl-C would fail the call, and a client such as torch_npu
 * would raise its own error or abort. So a signal that arrives during a call of the main thread is held until the call
 * returns, as with CANN; and an exception that a handler raises waits for the program. Lest a wait never end, a second
 * SIGINT or SIGTERM, a while after the first, is let through and fails the call. */

static const int HELD_SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGALRM, SIGCHLD, SIGUSR1, SIGUSR2};

static void (*python_handlers[32])(int);
static atomic_uint held_signals; /* a bit for each */
static atomic_int main_thread_depth; /* in our calls */
static atomic_bool are_handlers_checked; /* cleared by the watchdog, since the program may set new ones */
static atomic_bool is_overdue; /* set by the watchdog once a signal has been held for a second */
static struct exception postponed;

static void deliver_held_signals(void)
{
    for (unsigned held = held_signals ? atomic_exchange(&held_signals, 0) : 0; held; held &= held - 1)
        python_handlers[__builtin_ctz(held)](__builtin_ctz(held));
}

static void hold_signal(int number)
{
    bool is_repeated = atomic_fetch_or(&held_signals, 1u << number) >> number & 1;
    bool insists = is_repeated && is_overdue && (number == SIGINT || number == SIGTERM);
    if (!main_thread_depth || insists) deliver_held_signals();
}

static void stand_in_for_handlers(void)
{
    for (size_t k = 0; k < sizeof HELD_SIGNALS / sizeof *HELD_SIGNALS; k++) {
        int number = HELD_SIGNALS[k];
        struct sigaction action;
        sigaction(number, NULL, &action);
        void (*handler)(int) = action.sa_handler;
        if (handler == SIG_DFL || handler == SIG_IGN || handler == hold_signal || action.sa_flags & SA_SIGINFO) continue;
        if (handler != python_handlers[number] && !is_in_python(handler)) continue;
        python_handlers[number] = handler, action.sa_handler = hold_signal;
        sigaction(number, &action, NULL);
    }
}

/* Takes the exception that is set. The first of several is kept. */
static void postpone_exception(void)
{
    struct exception raised;
    PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
    if (postponed.type) Py_DecRef(raised.type), Py_DecRef(raised.value), Py_DecRef(raised.traceback);
    else postponed = raised;
}

static int raise_postponed(void *unused)
{
    struct exception raised = postponed;
    (void)unused, postponed.type = NULL;
    if (raised.type) PyErr_Restore(raised.type, raised.value, raised.traceback);
    return raised.type ? -1 : 0;
}

/* These two are for the main thread, with the GIL. */

static void begin_holding_signals(void)
{
    if (main_thread_depth++) return;
    if (!are_handlers_checked) stand_in_for_handlers(), are_handlers_checked = true;
    while (Py_MakePendingCalls()) postpone_exception(); /* of signals that came while the client's own code ran */
}

static void end_holding_signals(void)
{
    if (--main_thread_depth) return;
    if (postponed.type) Py_AddPendingCall(raise_postponed, NULL);
    deliver_held_signals();
}
