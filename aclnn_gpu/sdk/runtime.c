/* Finds or starts Python, and carries calls into it. shim.py defines the names in capitals, and adds the exports.
 * Python's API is looked up at run time, so that building needs neither its headers nor its library. */

#include <dlfcn.h>
#include <fenv.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct object object;

#define PYTHON_API(X) \
    X(int, Py_IsInitialized, (void)) \
    X(void, Py_SetProgramName, (const wchar_t *)) \
    X(void, Py_InitializeEx, (int)) \
    X(object *, Py_BuildValue, (const char *, ...)) \
    X(void, Py_DecRef, (object *)) \
    X(int, PyGILState_Ensure, (void)) \
    X(void, PyGILState_Release, (int)) \
    X(void *, PyGILState_GetThisThreadState, (void)) \
    X(void *, PyEval_SaveThread, (void)) \
    X(void, PyEval_RestoreThread, (void *)) \
    X(object *, PyImport_ImportModule, (const char *)) \
    X(object *, PySys_GetObject, (const char *)) \
    X(object *, PyObject_CallFunction, (object *, const char *, ...)) \
    X(object *, PyObject_CallMethod, (object *, const char *, const char *, ...)) \
    X(object *, PyObject_GetAttrString, (object *, const char *)) \
    X(object *, PyTuple_New, (ssize_t)) \
    X(int, PyTuple_SetItem, (object *, ssize_t, object *)) \
    X(object *, PyTuple_GetItem, (object *, ssize_t)) \
    X(ssize_t, PyTuple_Size, (object *)) \
    X(object *, PyList_GetItem, (object *, ssize_t)) \
    X(ssize_t, PyList_Size, (object *)) \
    X(object *, PyLong_FromLongLong, (long long)) \
    X(unsigned long long, PyLong_AsUnsignedLongLongMask, (object *)) \
    X(object *, PyFloat_FromDouble, (double)) \
    X(double, PyFloat_AsDouble, (object *)) \
    X(object *, PyUnicode_DecodeFSDefault, (const char *)) \
    X(object *, PyUnicode_EncodeFSDefault, (object *)) \
    X(const char *, PyUnicode_AsUTF8, (object *)) \
    X(const char *, PyBytes_AsString, (object *)) \
    X(object *, PyErr_Occurred, (void)) \
    X(int, PyErr_ExceptionMatches, (object *)) \
    X(void, PyErr_Clear, (void)) \
    X(void, PyErr_SetInterrupt, (void)) \
    X(void, PyErr_WriteUnraisable, (object *))

#define ADDRESS(function) ((unsigned long long)(uintptr_t)function)
#define DECLARE(result, name, parameters) static result(*name) parameters;
PYTHON_API(DECLARE)

extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
extern void *__dso_handle;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const char *failure; /* why no call can work */
static bool is_ready, owns_python;
static object *none, **keyboard_interrupt, *bridge, *functions[FUNCTIONS];
static __thread void *caller;
static __thread unsigned long long parked_context;

static void *current_caller(void) { return caller; }

static bool is_main_thread(void) { return syscall(SYS_gettid) == getpid(); }

static void fail(const char *reason)
{
    failure = reason;
    fprintf(stderr, "aclnn-gpu: %s\n", reason);
}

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

static void begin_own_thread(void)
{
    ignore_leaks();
    pthread_setspecific(ignoring_thread, &ignoring_thread);
}

static void call_back(void (*function)(void *), void *argument)
{
    int depth = ignoring;
    while (ignoring) watch_leaks();
    function(argument);
    while (ignoring < depth) ignore_leaks();
}

/* Calls */

struct call {
    int gil;
    void *outer_caller;
    fenv_t floating_point;
};

static void start(void);

static void drop_thread_state(void *state)
{
    if (Py_IsInitialized() && !failure) {
        ignore_leaks();
        PyEval_RestoreThread(state);
        /* The program's own thread_local destructors may yet call, and need their context. */
        object *context = PyObject_CallMethod(bridge, "current_context", NULL);
        parked_context = context ? PyLong_AsUnsignedLongLongMask(context) : 0;
        Py_DecRef(context);
        PyGILState_Release(1);
        watch_leaks();
    }
}

static bool enter(struct call *call, void *return_address)
{
    /* A program built with -ffast-math flushes subnormals, and our threads would inherit that. */
    fegetenv(&call->floating_point);
    fesetenv(FE_DFL_ENV);
    ignore_leaks();
    pthread_once(&once, start);
    if (!failure && !Py_IsInitialized()) failure = "the Python that loaded this library has ended";
    if (failure) {
        watch_leaks();
        fesetenv(&call->floating_point);
        return false;
    }
    /* Without this, Python would forget a C thread, and so its current context, after every call. */
    if (!PyGILState_GetThisThreadState()) {
        PyGILState_Ensure();
        if (parked_context) Py_DecRef(PyObject_CallMethod(bridge, "restore_context", "K", parked_context));
        void *state = PyEval_SaveThread();
        /* A pthread key's destructor would run too late, after Python's own key is cleared. */
        if (!is_main_thread()) __cxa_thread_atexit_impl(drop_thread_state, state, &__dso_handle);
    }
    call->gil = PyGILState_Ensure();
    call->outer_caller = caller;
    caller = return_address;
    return true;
}

static void leave(struct call *call, object *reply)
{
    Py_DecRef(reply);
    if (PyErr_Occurred() && PyErr_ExceptionMatches(*keyboard_interrupt)) {
        PyErr_Clear();
        PyErr_SetInterrupt(); /* for the Python that hosts us to raise */
    } else if (PyErr_Occurred()) {
        PyErr_WriteUnraisable(bridge);
    }
    caller = call->outer_caller;
    PyGILState_Release(call->gil);
    watch_leaks();
    fesetenv(&call->floating_point);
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

static void in_forked_child(void) { failure = "this process was forked after its first call; fork earlier, or exec"; }

static bool find_python(void)
{
    void *library = RTLD_DEFAULT;
    /* Extension modules need Python's symbols to be global. */
    if (!dlsym(library, "Py_IsInitialized") && !(library = dlopen(LIBPYTHON, RTLD_NOW | RTLD_GLOBAL))) return false;
#define FIND(result, name, parameters) \
    if (!(*(void **)&name = dlsym(library, #name))) return false;
    PYTHON_API(FIND)
    none = dlsym(library, "_Py_NoneStruct");
    keyboard_interrupt = dlsym(library, "PyExc_KeyboardInterrupt");
    return true;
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
    pthread_atfork(NULL, NULL, in_forked_child);
    atexit(wind_down); /* for an exit from another thread */
}

static void start(void)
{
    if (!find_python()) {
        fail(NO_LIBPYTHON);
        return;
    }
    if ((owns_python = !Py_IsInitialized())) start_python();
    int gil = PyGILState_Ensure();
    object *table = NULL;
    if ((bridge = PyImport_ImportModule("aclnn_gpu.sdk.bridge")))
        table = PyObject_CallMethod(bridge, "attach", "ssKi", NAMES, FINGERPRINT, ADDRESS(current_caller), owns_python);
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
    PyGILState_Release(gil);
}

/* Arguments */

enum element { INT64, FLOAT, BOOL, HANDLE };

static object *sequence(const void *items, uint64_t count, enum element kind)
{
    if (!items) return Py_BuildValue("");
    if (count > LONGEST_SEQUENCE) return PyObject_CallMethod(bridge, "too_long", "K", (unsigned long long)count);
    object *tuple = PyTuple_New((ssize_t)count);
    for (uint64_t k = 0; tuple && k < count; k++)
        PyTuple_SetItem(tuple, (ssize_t)k,
                        kind == FLOAT   ? PyFloat_FromDouble(((const float *)items)[k])
                        : kind == BOOL  ? PyLong_FromLongLong(((const unsigned char *)items)[k])
                        : kind == INT64 ? PyLong_FromLongLong(((const int64_t *)items)[k])
                                        : PyLong_FromLongLong((intptr_t)((void *const *)items)[k]));
    return tuple;
}

static object *text(const char *bytes) { return bytes ? PyUnicode_DecodeFSDefault(bytes) : Py_BuildValue(""); }

static object *refuse_null(const char *function, const char *parameter)
{
    return PyObject_CallMethod(bridge, "refuse_null", "ss", function, parameter);
}

/* Results */

static uintptr_t integer(object *value) { return value == none ? 0 : PyLong_AsUnsignedLongLongMask(value); }

static int status_of(object *reply) { return (int)integer(PyTuple_GetItem(reply, PyTuple_Size(reply) - 1)); }

/* The text lasts until this thread's call of the same function gives another. */
static const char *keep_text(char **kept, object *value)
{
    object *encoded = value == none ? NULL : PyObject_CallMethod(bridge, "printable", "O", value);
    if (!encoded) return NULL;
    const char *bytes = PyUnicode_AsUTF8(encoded);
    if (!*kept || strcmp(*kept, bytes)) {
        free(*kept);
        *kept = strdup(bytes);
    }
    Py_DecRef(encoded);
    return *kept;
}

/* The function has made sure that it fits. */
static void store_text(char *target, object *value)
{
    object *encoded = PyUnicode_EncodeFSDefault(value);
    if (encoded) strcpy(target, PyBytes_AsString(encoded));
    Py_DecRef(encoded);
}

/* For the caller's delete[], where there is one. */
static void *new_array(size_t bytes)
{
    void *(*operator_new)(size_t);
    *(void **)&operator_new = dlsym(RTLD_DEFAULT, "_Znam");
    watch_leaks();
    void *array = operator_new ? operator_new(bytes) : malloc(bytes);
    ignore_leaks();
    return array;
}

/* A lasting list never changes, and the caller does not free it. */
#define STORE_ARRAY(array, count, list, is_lasting) \
    do { \
        static void *lasting; \
        size_t length = (size_t)PyList_Size(list); \
        __typeof__((void)0, **array) *items = lasting ? lasting : new_array(sizeof *items * (length + 1)); \
        for (size_t k = 0; k < length; k++) items[k] = integer(PyList_GetItem(list, (ssize_t)k)); \
        *array = items, *count = length, lasting = is_lasting ? items : NULL; \
    } while (0)

static void store_error_info(aclrtErrorInfo *info, object *value)
{
    object *type = PyObject_GetAttrString(value, "errorType");
    memset(info, 0, sizeof *info);
    info->errorType = (aclrtErrorType)integer(type);
    Py_DecRef(type);
}
