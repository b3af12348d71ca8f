/* Keeps a hosting Python's garbage collection out of our code.
 *
 * A collection starts at whichever allocation takes a count past its threshold, and runs the program's finalisers on
 * that thread. On one of ours, that is the wrong thread for them. Inside a call, the client may hold a lock that they
 * need. The collector's settings belong to the program, so they stay as they are. Instead, a call borrows from the
 * count, so that the program's own code reaches the threshold first. A collection that starts in our code all the same
 * is made to find no garbage, and is owed to the program. */

enum { GENERATIONS = 3, MOST_BORROWED = 512, MOST_KEPT_YOUNG = 32768, OBJECTS_PER_CALL = 16, SEARCHED_BYTES = 32768 };
enum { OVERDRAFT = 4096 };

static object *gc, *gc_callbacks;
static int no_count, *young_count = &no_count; /* the first of gc.get_count() */
static int owed_count, calls_until_repaid;

static int borrow_count(void)
{
    int borrowed = *young_count < 0 ? 0 : *young_count < MOST_BORROWED ? *young_count : MOST_BORROWED;
    /* An owed collection must not fall to us again, or it could be put off for good. Other calls leave the count at 0
     * or more, since below that Python stops counting what is freed. */
    if (calls_until_repaid) borrowed += OVERDRAFT;
    *young_count -= borrowed;
    return borrowed;
}

static void return_count(int borrowed)
{
    *young_count += borrowed;
    if (calls_until_repaid && !--calls_until_repaid) *young_count = owed_count;
}

/* Python releases the capsule with `info`, once it has gone through the list of callbacks. */
static void restore_callbacks(object *capsule)
{
    object *others = PyCapsule_GetPointer(capsule, NULL);
    PyList_SetSlice(gc_callbacks, 1, 1, others);
    Py_DecRef(others);
}

/* Survivors move to a generation that is seldom collected, so garbage among them would stay for long. */
static void make_young_again(object *const *generations)
{
    ssize_t count = PyList_Size(generations[0]) + (generations[1] ? PyList_Size(generations[1]) : 0);
    if (count > MOST_KEPT_YOUNG) count = 0;
    for (int age = 0; count && age < 2 && generations[age]; age++)
        for (ssize_t k = 0; k < PyList_Size(generations[age]); k++) {
            object *survivor = PyList_GetItem(generations[age], k);
            if (PyObject_GC_IsTracked(survivor)) PyObject_GC_UnTrack(survivor), PyObject_GC_Track(survivor);
        }
    /* The next collection may fall to us again, so the more it would cost, the longer it is put off. */
    *young_count = -count, calls_until_repaid = 1 + count / OBJECTS_PER_CALL;
}

/* The first of gc.callbacks. Nothing is garbage while `held` refers to it, and the program's callbacks are skipped. */
static object *on_collection(object *unused, object *arguments)
{
    static object *held[GENERATIONS], *skipped;
    object *phase = PyTuple_GetItem(arguments, 0), *info = PyTuple_GetItem(arguments, 1);
    (void)unused, calls_until_repaid = 0;
    if (!is_own_code) return Py_BuildValue("");
    if (!strcmp(PyUnicode_AsUTF8(phase), "start")) {
        int oldest = (int)PyLong_AsUnsignedLongLongMask(PyDict_GetItemString(info, "generation"));
        owed_count = *young_count;
        if ((skipped = PySequence_GetSlice(gc_callbacks, 1, INT32_MAX))) PyList_SetSlice(gc_callbacks, 1, INT32_MAX, NULL);
        for (int age = 0; age <= oldest && !PyErr_Occurred(); age++)
            held[age] = PyObject_CallMethod(gc, "get_objects", "i", age);
    } else {
        object *capsule = skipped ? PyCapsule_New(skipped, NULL, restore_callbacks) : NULL;
        if (capsule) PyDict_SetItemString(info, "skipped", capsule), Py_DecRef(capsule);
        if (held[0]) make_young_again(held);
        for (int age = 0; age < GENERATIONS; age++) Py_DecRef(held[age]), held[age] = NULL;
    }
    return PyErr_Occurred() ? NULL : Py_BuildValue("");
}

/* Python has no function that sets the count. It lies after the threshold, which a value of ours gives away. */
static void find_young_count(void)
{
    const int mark = 0x7ac1d00d;
    int *words = PyInterpreterState_Get();
    object *thresholds = PyObject_CallMethod(gc, "get_threshold", NULL);
    Py_DecRef(PyObject_CallMethod(gc, "set_threshold", "i", mark));
    object *counts = PyObject_CallMethod(gc, "get_count", NULL);
    int count = counts ? (int)PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(counts, 0)) : 0;
    for (size_t k = 0; k < SEARCHED_BYTES / sizeof *words; k++)
        if (words[k] == mark && abs(words[k + 1] - count) < 8) young_count = words + k + 1;
    Py_DecRef(PyObject_CallMethod(gc, "set_threshold", "O", thresholds));
    Py_DecRef(counts), Py_DecRef(thresholds);
}

static void guard_collections(void)
{
    static struct method definition = {"aclnn_gpu_on_collection", on_collection, TAKES_TUPLE};
    if (!(gc = PyImport_ImportModule("gc")) || !(gc_callbacks = PyObject_GetAttrString(gc, "callbacks"))) return;
    int was_enabled = PyGC_Disable(); /* so no other thread runs, and none sees these settings change */
    find_young_count();
    Py_DecRef(PyObject_CallMethod(gc_callbacks, "insert", "iN", 0, as_function(&definition)));
    if (was_enabled) PyGC_Enable();
}
