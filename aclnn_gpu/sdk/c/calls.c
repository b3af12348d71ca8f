/* Finds or starts Python, and carries calls into it. */

extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
extern void *__dso_handle;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const char *failure; /* why no call can work */
static bool is_ready;
static object *functions[FUNCTIONS], *prepare_call, *plan_in_python, *launch_in_python, *attend_to_port;
static __thread void *caller;
static __thread unsigned long long parked_context;

static object *current_caller(object *unused, object *no_arguments)
{
    return (void)unused, (void)no_arguments, PyLong_FromUnsignedLongLong((uintptr_t)caller);
}

static void fail(const char *reason)
{
    failure = reason;
    fprintf(stderr, "aclnn-gpu: %s\n", reason);
}

struct call {
    int gil;
    void *outer_caller;
    femode_t floating_point;
    struct isolation isolation;
    struct exception propagating; /* a destructor may call us while one is */
};

static void start(void);
static object *offered_services(void);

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
        PyEval_RestoreThread(state);
        struct isolation isolation;
        isolate(&isolation);
        /* The program's own thread_local destructors may yet call, and need their context. */
        object *context = PyObject_CallMethod(bridge, "current_context", NULL);
        parked_context = context ? PyLong_AsUnsignedLongLongMask(context) : 0;
        Py_DecRef(context);
        end_isolation(&isolation);
        PyGILState_Release(1);
        watch_leaks();
    }
}

static bool enter(struct call *call, void *return_address)
{
    /* A program built with -ffast-math flushes subnormals, and our threads would inherit that. */
    fegetmode(&call->floating_point);
    fesetmode(FE_DFL_MODE);
    ignore_leaks();
    learn_role();
    if (!__atomic_load_n(&is_ready, __ATOMIC_ACQUIRE)) start_once();
    if (!failure && !Py_IsInitialized()) failure = "the Python that loaded this library has ended";
    if (failure) {
        watch_leaks();
        fesetmode(&call->floating_point);
        return false;
    }
    /* Without this, Python would forget a C thread, and so its current context, after every call. */
    bool is_new_thread = !PyGILState_GetThisThreadState();
    if (is_new_thread) {
        PyGILState_Ensure();
        void *state = PyEval_SaveThread();
        /* A pthread key's destructor would run too late, after Python's own key is cleared. */
        if (role != MAIN_THREAD) __cxa_thread_atexit_impl(drop_thread_state, state, &__dso_handle);
    }
    call->gil = PyGILState_Ensure();
    PyErr_Fetch(&call->propagating.type, &call->propagating.value, &call->propagating.traceback);
    if (!owns_python) note_client(return_address);
    isolate(&call->isolation);
    if (is_new_thread && parked_context) Py_DecRef(PyObject_CallMethod(bridge, "restore_context", "K", parked_context));
    call->outer_caller = caller;
    caller = return_address;
    return true;
}

static void leave(struct call *call, object *reply)
{
    Py_DecRef(reply);
    if (PyErr_Occurred() && first_interrupt.tv_sec && PyErr_ExceptionMatches(*keyboard_interrupt)) PyErr_Clear();
    if (PyErr_Occurred()) PyErr_WriteUnraisable(bridge);
    end_isolation(&call->isolation);
    PyErr_Restore(call->propagating.type, call->propagating.value, call->propagating.traceback);
    caller = call->outer_caller;
    PyGILState_Release(call->gil);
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
    first_interrupt.tv_sec = 0, role = MAIN_THREAD;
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

/* Returns the exported functions, or None if this library is stale. */
static object *attach(void)
{
    if (!(bridge = PyImport_ImportModule("aclnn_gpu.sdk.bridge"))) return NULL;
    return PyObject_CallMethod(bridge, "attach", "ssNi", NAMES, FINGERPRINT, offered_services(), owns_python);
}

static void start(void)
{
    if (owns_python) start_python();
    pthread_atfork(NULL, NULL, in_forked_child);
    if (__lsan_disable) pthread_key_create(&ignoring_thread, end_own_thread);
    int gil = PyGILState_Ensure();
    Py_DecRef(PyImport_ImportModule("threading")); /* first, as it asks Python for the main thread: see signals.c */
    PyErr_Clear();
    struct isolation isolation;
    isolate(&isolation);
    if (!owns_python) guard_collections();
    object *table = attach();
    if (!table) {
        PyErr_WriteUnraisable(NULL);
        fail("the package aclnn_gpu cannot be loaded. Install it again, then run `aclnn-gpu sdk` again");
    } else if (table == none) {
        fail("this SDK is stale: it was written by another version of aclnn-gpu. Run `aclnn-gpu sdk` again");
    } else {
        for (ssize_t k = 0; k < FUNCTIONS; k++) functions[k] = PyList_GetItem(table, k);
        prepare_call = PyObject_GetAttrString(bridge, "prepare_call");
        plan_in_python = PyObject_GetAttrString(bridge, "plan_in_python");
        launch_in_python = PyObject_GetAttrString(bridge, "launch_in_python");
        attend_to_port = PyObject_GetAttrString(bridge, "attend_to_port");
        __atomic_store_n(&is_ready, true, __ATOMIC_RELEASE);
    }
    end_isolation(&isolation);
    PyGILState_Release(gil);
}
