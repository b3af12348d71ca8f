/* Keeps a hosting Python's signal handlers out of our calls.
 *
 * Python would run them inside our code, where an exception from one fails the call or halts the device. It runs them
 * only on the thread that it has noted as the main one, so that note is blank during a call. Signals arrive as ever,
 * and their handlers run once the call has returned, as with CANN. */

enum { RUNTIME_WORDS = 256 }; /* at the start of Python's state, among which the note is */

static unsigned long *main_thread_note;
static struct timespec first_interrupt; /* when this call took a Ctrl-C from Python, if it has */

/* With the GIL, on the main thread. Python has no function that sets the note, but has one that reads it. */
static void find_main_thread_note(void)
{
    unsigned long *words = dlsym(RTLD_DEFAULT, "_PyRuntime"), self = pthread_self();
    for (int k = 0; words && !main_thread_note && k < RUNTIME_WORDS; k++)
        if (words[k] == self) {
            words[k] = 0;
            if (!_PyOS_IsMainThread()) main_thread_note = words + k;
            words[k] = self;
        }
}

/* With the GIL. Returns whether `allow_handlers` must follow. */
static bool defer_handlers(void)
{
    if (!main_thread_note && role == MAIN_THREAD && _PyOS_IsMainThread()) find_main_thread_note();
    bool defers = main_thread_note && *main_thread_note == pthread_self();
    if (defers) *main_thread_note = 0;
    return defers;
}

static int run_handlers(void *unused) { return (void)unused, PyErr_CheckSignals(); }

/* With the GIL. */
static void allow_handlers(void)
{
    *main_thread_note = pthread_self();
    if (first_interrupt.tv_sec) first_interrupt.tv_sec = 0, PyErr_SetInterrupt();
    Py_AddPendingCall(run_handlers, NULL); /* since Python may have passed over a signal meanwhile */
}

static bool has_default_interrupt_handler(void)
{
    object *module = PyDict_GetItemString(PyImport_GetModuleDict(), "_signal");
    object *handler = module ? PyObject_CallMethod(module, "getsignal", "i", SIGINT) : NULL;
    object *standard = handler ? PyObject_GetAttrString(module, "default_int_handler") : NULL;
    Py_DecRef(handler), Py_DecRef(standard);
    return standard && handler == standard;
}

/* Our waits call this before each nap. Lest one never end, a second Ctrl-C, a second after the first, fails the call. */
static object *check_interrupts(object *unused, object *no_arguments)
{
    (void)unused, (void)no_arguments;
    if (!is_own_code || role != MAIN_THREAD || !main_thread_note || *main_thread_note) return Py_BuildValue("");
    *main_thread_note = pthread_self();
    bool is_interrupted = has_default_interrupt_handler() && PyOS_InterruptOccurred();
    *main_thread_note = 0;
    struct timespec now, first = first_interrupt;
    if (is_interrupted && !clock_gettime(CLOCK_MONOTONIC, &now)) {
        if (!first.tv_sec) first_interrupt = now;
        else if (now.tv_sec - first.tv_sec + (now.tv_nsec - first.tv_nsec) / 1e9 >= 1) PyErr_SetNone(*keyboard_interrupt);
    }
    return PyErr_Occurred() ? NULL : Py_BuildValue("");
}
