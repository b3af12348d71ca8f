/* Python's API, looked up at run time, so that building needs neither its headers nor its library.
 * shim.py joins the files of this folder, defines the names in capitals, and adds the exports. */

#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <link.h>
#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

typedef struct object object;

struct method {
    const char *name;
    object *(*function)(object *, object *);
    enum { TAKES_TUPLE = 1, TAKES_NOTHING = 4, TAKES_ONE = 8 } arguments;
    const char *doc;
};

#define PYTHON_API(X) \
    X(int, Py_IsInitialized, (void)) \
    X(void, Py_SetProgramName, (const wchar_t *)) \
    X(void, Py_InitializeEx, (int)) \
    X(object *, Py_BuildValue, (const char *, ...)) \
    X(void, Py_DecRef, (object *)) \
    X(int, Py_AddPendingCall, (int (*)(void *), void *)) \
    X(int, PyGILState_Check, (void)) \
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
    X(object *, PyObject_Bytes, (object *)) \
    X(object *, PyBytes_FromStringAndSize, (const char *, ssize_t)) \
    X(object *, PyLong_FromUnsignedLongLong, (unsigned long long)) \
    X(object *, PyObject_CallNoArgs, (object *)) \
    X(object *, PyObject_CallObject, (object *, object *)) \
    X(object *, PyObject_CallFunctionObjArgs, (object *, ...)) \
    X(object *, PyList_New, (ssize_t)) \
    X(int, PyList_Append, (object *, object *)) \
    X(int, PyList_SetSlice, (object *, ssize_t, ssize_t, object *)) \
    X(object *, PySequence_GetSlice, (object *, ssize_t, ssize_t)) \
    X(ssize_t, PyBytes_Size, (object *)) \
    X(void, PyErr_Clear, (void)) \
    X(void, PyErr_Fetch, (object **, object **, object **)) \
    X(void, PyErr_Restore, (object *, object *, object *)) \
    X(object *, PyErr_Occurred, (void)) \
    X(int, PyErr_ExceptionMatches, (object *)) \
    X(void, PyErr_WriteUnraisable, (object *)) \
    X(void, PyErr_SetNone, (object *)) \
    X(void, PyErr_SetInterrupt, (void)) \
    X(int, PyErr_CheckSignals, (void)) \
    X(int, PyOS_InterruptOccurred, (void)) \
    X(int, _PyOS_IsMainThread, (void)) \
    X(object *, PyCFunction_NewEx, (struct method *, object *, object *)) \
    X(object *, PyCapsule_New, (void *, const char *, void (*)(object *))) \
    X(void *, PyCapsule_GetPointer, (object *, const char *)) \
    X(object *, PyDict_GetItemString, (object *, const char *)) \
    X(int, PyDict_SetItemString, (object *, const char *, object *)) \
    X(object *, PyImport_GetModuleDict, (void)) \
    X(int, PyGC_Enable, (void)) \
    X(int, PyGC_Disable, (void)) \
    X(int, PyObject_GC_IsTracked, (object *)) \
    X(void, PyObject_GC_Track, (object *)) \
    X(void, PyObject_GC_UnTrack, (object *)) \
    X(object *, PyContext_New, (void)) \
    X(int, PyContext_Enter, (object *)) \
    X(int, PyContext_Exit, (object *)) \
    X(void *, PyThreadState_Get, (void)) \
    X(void, PyThreadState_EnterTracing, (void *)) \
    X(void, PyThreadState_LeaveTracing, (void *)) \
    X(void *, PyInterpreterState_Get, (void)) \
    X(void *, _PyInterpreterState_GetEvalFrameFunc, (void *)) \
    X(object *, _PyEval_EvalFrameDefault, (void *, void *, int))

#define ADDRESS(function) ((unsigned long long)(uintptr_t)(function))
#define DECLARE(result, name, parameters) static result(*name) parameters;
PYTHON_API(DECLARE)

static object *none, **keyboard_interrupt, *bridge;
static bool owns_python; /* otherwise a Python program hosts us */
static __thread bool is_own_code; /* in a host: whether this thread is ours, or is in a call */
static __thread enum { UNKNOWN_THREAD, MAIN_THREAD, OTHER_THREAD } role;

struct exception {
    object *type, *value, *traceback;
};

static bool is_main_thread(void) { return syscall(SYS_gettid) == getpid(); }

static void learn_role(void)
{
    if (!role) role = is_main_thread() ? MAIN_THREAD : OTHER_THREAD;
}

static object *as_function(struct method *definition) { return PyCFunction_NewEx(definition, NULL, NULL); }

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
