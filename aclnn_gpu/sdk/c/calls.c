/* Finds or starts Python, and carries calls into it. */

extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
extern void *__dso_handle;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const char *failure; /* why no call can work */
static bool is_ready;
static object *functions[FUNCTIONS];
static __thread void *caller;
static __thread unsigned long long parked_context;
static __thread int own_calls_under_way;
static __thread enum { UNKNOWN_THREAD, MAIN_THREAD, OTHER_THREAD } role;

static void *current_caller(void) { return caller; }

static void fail(const char *reason)
{
    failure = reason;
    fprintf(stderr, "aclnn-gpu: %s\n", reason);
}

struct call {
    int gil;
    void *outer_caller;
    femode_t floating_point;
    struct exception propagating; /* a destructor may call us while one is */
};

static void start(void);

static void look_for_python(void)
{
    if (find_python()) owns_python = !Py_IsInitialized();
    else fail(NO_LIBPYTHON);
}

/* Another thread may be starting us, and need the GIL that this one holds. */
static void start_once(void)
{
    static pthread_once_t found = PTHREAD_ONCE_INIT;
    pthread_once(&found, look_for_python);
    void *state = !failure && !owns_python && Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : NULL;
    if (!failure) pthread_once(&once, start);
    if (state) PyEval_RestoreThread(state);
}

static void drop_thread_state(void *state)
{
    if (Py_IsInitialized() && !failure) {
        ignore_leaks();
        calls_under_way++;
        PyEval_RestoreThread(state);
        /* The program's own thread_local destructors may yet call, and need their context. */
        object *context = PyObject_CallMethod(bridge, "current_context", NULL);
        parked_context = context ? PyLong_AsUnsignedLongLongMask(context) : 0;
        Py_DecRef(context);
        PyGILState_Release(1);
        calls_under_way--;
        watch_leaks();
    }
}

static bool enter(struct call *call, void *return_address)
{
    /* A program built with -ffast-math flushes subnormals, and our threads would inherit that. */
    fegetmode(&call->floating_point);
    fesetmode(FE_DFL_MODE);
    ignore_leaks();
    if (!__atomic_load_n(&is_ready, __ATOMIC_ACQUIRE)) start_once();
    if (!failure && !Py_IsInitialized()) failure = "the Python that loaded this library has ended";
    if (failure) {
        watch_leaks();
        fesetmode(&call->floating_point);
        return false;
    }
    calls_under_way++, own_calls_under_way++;
    if (!role) role = is_main_thread() ? MAIN_THREAD : OTHER_THREAD;
    /* Without this, Python would forget a C thread, and so its current context, after every call. */
    if (!PyGILState_GetThisThreadState()) {
        PyGILState_Ensure();
        if (parked_context) Py_DecRef(PyObject_CallMethod(bridge, "restore_context", "K", parked_context));
        void *state = PyEval_SaveThread();
        /* A pthread key's destructor would run too late, after Python's own key is cleared. */
        if (role != MAIN_THREAD) __cxa_thread_atexit_impl(drop_thread_state, state, &__dso_handle);
    }
    call->gil = PyGILState_Ensure();
    PyErr_Fetch(&call->propagating.type, &call->propagating.value, &call->propagating.traceback);
    if (!owns_python) {
        note_client(return_address);
        if (!is_watching) start_watching();
        if (role == MAIN_THREAD) begin_holding_signals();
    }
    call->outer_caller = caller;
    caller = return_address;
    return true;
}

static void leave(struct call *call, object *reply)
{
    Py_DecRef(reply);
    bool holds_signals = !owns_python && role == MAIN_THREAD;
    if (PyErr_Occurred()) {
        if (holds_signals && !PyErr_ExceptionMatches(*ordinary_exception)) postpone_exception();
        else PyErr_WriteUnraisable(bridge);
    }
    if (holds_signals) end_holding_signals();
    PyErr_Restore(call->propagating.type, call->propagating.value, call->propagating.traceback);
    caller = call->outer_caller;
    PyGILState_Release(call->gil);
    calls_under_way--, own_calls_under_way--, calls_finished++;
    watch_leaks();
    fesetmode(&call->floating_point);
}

static void tell_bridge(const char *event)
{
    struct call call;
    if (__atomic_load_n(&is_ready, __ATOMIC_ACQUIRE) && owns_python && enter(&call, NULL))
        leave(&call, PyObject_CallMethod(bridge, event, NULL));
}

/* Starting and ending. Python is never finalised, so that static destructors can still call us. */

static void wind_down(void) { tell_bridge("wind_down"); }

static void wind_down_first(void *unused) { (void)unused, wind_down(); }

/* At exit, the main thread's hooks run before all others, and so before those that take LLVM apart. */
__attribute__((constructor)) static void on_load(void)
{
    if (is_main_thread()) __cxa_thread_atexit_impl(wind_down_first, NULL, &__dso_handle);
}

__attribute__((destructor)) static void on_unload(void) { tell_bridge("finish"); }

static void in_forked_child(void)
{
    if (owns_python) failure = "this process was forked after its first call; fork earlier, or exec";
    calls_under_way = main_thread_depth = own_calls_under_way, lenders = 0, held_signals = 0;
    is_watching = false, role = MAIN_THREAD;
}

/* Python would take over SIGINT, on the first import of `signal`, and the locale. */
static void start_python(void)
{
    struct sigaction on_interrupt;
    char *locale = strdup(setlocale(LC_CTYPE, NULL));
    sigaction(SIGINT, NULL, &on_interrupt);
    Py_SetProgramName(EXECUTABLE); /* which selects the virtual environment */
    Py_InitializeEx(0);
    Py_DecRef(PyImport_ImportModule("signal"));
    Py_DecRef(PyObject_CallMethod(PySys_GetObject("path"), "append", "N", PyUnicode_DecodeFSDefault(PACKAGE_PARENT)));
    PyEval_SaveThread();
    sigaction(SIGINT, &on_interrupt, NULL);
    setlocale(LC_CTYPE, locale);
    free(locale);
    atexit(wind_down); /* for an exit from another thread */
}

static void start(void)
{
    if (owns_python) start_python();
    pthread_atfork(NULL, NULL, in_forked_child);
    int gil = PyGILState_Ensure();
    bool holds_signals = !owns_python && is_main_thread();
    if (holds_signals) begin_holding_signals();
    object *table = NULL;
    if ((bridge = PyImport_ImportModule("aclnn_gpu.sdk.bridge")))
        table = PyObject_CallMethod(bridge, "attach", "ssKi", NAMES, FINGERPRINT, ADDRESS(current_caller), owns_python);
    if (table && table != none && !(kit = PyObject_CallMethod(bridge, "kit", "i", KIT_VERSION))) table = NULL;
    if (!table) {
        PyErr_WriteUnraisable(NULL);
        fail("the package aclnn_gpu cannot be loaded. Install it again, then run `aclnn-gpu sdk` again");
    } else if (table == none) {
        fail("this SDK is stale: it was written by another version of aclnn-gpu. Run `aclnn-gpu sdk` again");
    } else {
        for (ssize_t k = 0; k < FUNCTIONS; k++) functions[k] = PyList_GetItem(table, k);
        if (__lsan_disable && !pthread_key_create(&ignoring_thread, end_own_thread))
            Py_DecRef(PyObject_CallMethod(bridge, "hide_from_leak_checks", "KK", ADDRESS(begin_own_thread),
                                          ADDRESS(call_back)));
        __atomic_store_n(&is_ready, true, __ATOMIC_RELEASE);
    }
    if (holds_signals) end_holding_signals();
    PyGILState_Release(gil);
}
