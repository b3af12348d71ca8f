/* Hides our Python code from a Python program that hosts us, since CANN runs none.
 *
 * The program's debugger, profiler, compiler and context variables are set aside on this thread, as its garbage
 * collection and signal handlers are by collection.c and signals.c. */

struct isolation {
    bool is_active, defers_handlers;
    int borrowed_count;
    object *context, *set_frame_hook, *frame_hook;
};

/* The function by which torch.compile takes over this thread's frames, if any thread is under it. Borrowed. */
static object *frame_hook_setter(void)
{
    static object *found;
    if (_PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) == (void *)_PyEval_EvalFrameDefault) return NULL;
    object *module = found ? NULL : PyDict_GetItemString(PyImport_GetModuleDict(), "torch._C._dynamo.eval_frame");
    if (module && !(found = PyObject_GetAttrString(module, "set_eval_frame"))) PyErr_Clear();
    return found;
}

/* These two need the GIL, and no exception set. */

static void isolate(struct isolation *state)
{
    if (!(state->is_active = !owns_python && !is_own_code)) return;
    is_own_code = true;
    state->defers_handlers = defer_handlers();
    state->borrowed_count = borrow_count();
    PyThreadState_EnterTracing(PyThreadState_Get());
    state->set_frame_hook = frame_hook_setter();
    state->frame_hook = state->set_frame_hook ? PyObject_CallFunctionObjArgs(state->set_frame_hook, none, NULL) : NULL;
    if ((state->context = PyContext_New())) PyContext_Enter(state->context); /* NumPy keeps its error modes there */
}

static void end_isolation(struct isolation *state)
{
    if (!state->is_active) return;
    if (state->context) PyContext_Exit(state->context), Py_DecRef(state->context);
    if (state->frame_hook) Py_DecRef(PyObject_CallFunctionObjArgs(state->set_frame_hook, state->frame_hook, NULL));
    Py_DecRef(state->frame_hook);
    PyThreadState_LeaveTracing(PyThreadState_Get());
    return_count(state->borrowed_count);
    if (state->defers_handlers) allow_handlers();
    is_own_code = false;
}

/* What each thread of ours starts with. */
static object *run_own_thread(object *unused, object *function)
{
    ignore_leaks_until_thread_ends();
    if ((is_own_code = !owns_python)) PyThreadState_EnterTracing(PyThreadState_Get());
    return (void)unused, PyObject_CallNoArgs(function);
}

/* Calls a Python function as if it were one of the library's. */
static object *call_isolated(object *unused, object *function)
{
    struct isolation isolation;
    struct exception raised;
    learn_role();
    isolate(&isolation);
    object *result = PyObject_CallNoArgs(function);
    if (!result && PyErr_ExceptionMatches(*keyboard_interrupt)) first_interrupt.tv_sec = 0; /* or it would come twice */
    PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
    end_isolation(&isolation);
    PyErr_Restore(raised.type, raised.value, raised.traceback);
    return (void)unused, result;
}

/* Calls a Python function of the program's, which is not our code. */
static object *call_outside(object *unused, object *function)
{
    bool was_own_code = is_own_code;
    if (was_own_code) is_own_code = false, PyThreadState_LeaveTracing(PyThreadState_Get());
    object *result = PyObject_CallNoArgs(function);
    if (was_own_code) is_own_code = true, PyThreadState_EnterTracing(PyThreadState_Get());
    return (void)unused, result;
}

/* Calls a C function of the program's, given its address and its argument. */
static object *call_back(object *unused, object *arguments)
{
    void (*function)(void *) = (void (*)(void *))(uintptr_t)PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(arguments, 0));
    void *argument = (void *)(uintptr_t)PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(arguments, 1));
    int depth = ignoring;
    void *state = PyEval_SaveThread();
    while (ignoring) watch_leaks();
    function(argument);
    while (ignoring < depth) ignore_leaks();
    PyEval_RestoreThread(state);
    return (void)unused, Py_BuildValue("");
}
