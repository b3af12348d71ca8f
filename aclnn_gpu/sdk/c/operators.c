/* The first phase of every operator. A model repeats its calls, so those that come again skip most of Python's code.
 *
 * A shortcut is what Python decided for a call: see shortcuts.py. It is found by all that the decision depended on.
 * Nothing is decided or refused here. Whatever is not plainly the same again goes to the general function.
 *
 * A first phase gets its arguments as words, with a letter for the kind of each: Tensor, List of tensors, Scalar,
 * Array of integers, another Handle, signed integer, unsigned integer, varying integer, double, or text. */

#define MOST_QUICK_TENSORS 24
#define MOST_KEY_WORDS 256
#define MOST_SHORTCUTS 2048

enum { NUMBER, SPANS, GUARDS, ARGUMENTS, PLAN_OF, PROGRAM_OF, WORKSPACE_BYTES_OF, DEVICE_OF, WORDS, LAUNCHES, BATCHED };

struct span {
    int64_t low, high, offset, itemsize, is_written;
};

struct reading {
    object *tensors, *data; /* lists */
    uint64_t pointers[MOST_QUICK_TENSORS], key[MOST_KEY_WORDS];
    int count, length;
};

static bool note(struct reading *r, uint64_t word) { return r->length < MOST_KEY_WORDS && (r->key[r->length++] = word, true); }

static bool note_tensor(struct reading *r, uint64_t handle)
{
    object *tensor = r->count < MOST_QUICK_TENSORS ? find(handle, TENSOR) : NULL;
    if (!tensor || PyList_Append(r->tensors, tensor)) return false;
    object *type = PyObject_GetAttr(tensor, SHARED(TYPE)), *data = PyObject_GetAttr(tensor, SHARED(DATA));
    bool is_read = type && data && !PyList_Append(r->data, data);
    uint64_t pointer = r->pointers[r->count++] = is_read ? integer(data) : 0, twin = 0;
    while (r->pointers[twin] != pointer) twin++;
    Py_DecRef(type), Py_DecRef(data);
    return is_read && note(r, (uintptr_t)type) && note(r, twin << 8 | !pointer << 4 | pointer % 16);
}

static bool note_members(struct reading *r, object *tuple, bool are_tensors)
{
    bool is_read = tuple && note(r, PyTuple_Size(tuple));
    for (ssize_t k = 0; is_read && k < PyTuple_Size(tuple); k++)
        is_read = (are_tensors ? note_tensor : note)(r, integer(PyTuple_GetItem(tuple, k)));
    return is_read;
}

static bool note_argument(struct reading *r, char kind, uint64_t word)
{
    object *scalar;
    if (kind == 'd' || kind == 'v') return true;
    if (kind == 'i' || kind == 'u') return note(r, word);
    if (!word) return note(r, UINT64_MAX);
    switch (kind) {
    case 'T': return note_tensor(r, word);
    case 'L': return note_members(r, find(word, TENSOR_LIST), true);
    case 'A': return note_members(r, find(word, INT_ARRAY), false);
    case 'S': return (scalar = find(word, SCALAR)) && note(r, (uintptr_t)PyTuple_GetItem(scalar, 0));
    case 't':
        for (const unsigned char *letter = (void *)word; note(r, *letter); letter++)
            if (!*letter) return true;
    }
    return false;
}

static object *as_argument(char kind, uint64_t word)
{
    double real;
    memcpy(&real, &word, sizeof real);
    if (kind == 't') return text((const char *)word);
    if (kind == 'd') return PyFloat_FromDouble(real);
    return kind == 'i' || kind == 'v' ? PyLong_FromLongLong((int64_t)word) : PyLong_FromUnsignedLongLong(word);
}

static uint64_t bits_of(double real)
{
    uint64_t word;
    memcpy(&word, &real, sizeof word);
    return word;
}

static const struct span *spans_of(object *shortcut) { return (void *)PyBytes_AsString(PyTuple_GetItem(shortcut, SPANS)); }

static bool meet(uint64_t here, const struct span *a, uint64_t there, const struct span *b)
{
    return a->low < a->high && b->low < b->high && here + a->low < there + b->high && there + b->low < here + a->high;
}

/* The key says which data pointers are equal. No other tensor may come near an output. */
static bool are_apart(const struct reading *r, const struct span *spans)
{
    for (int j = 0; j < r->count; j++)
        for (int i = 0; spans[j].is_written && i < r->count; i++)
            if (r->pointers[i] != r->pointers[j] && meet(r->pointers[i], spans + i, r->pointers[j], spans + j)) return false;
    return true;
}

/* The arguments as a plan's words and guards take them, if the guards hold. */
static object *guarded_arguments(object *shortcut, const char *kinds, const uint64_t *words)
{
    object *arguments = PySequence_List(PyTuple_GetItem(shortcut, ARGUMENTS)), *guards = PyTuple_GetItem(shortcut, GUARDS);
    bool hold = arguments;
    for (ssize_t k = 0; hold && kinds[k]; k++) {
        if (kinds[k] == 'd' || kinds[k] == 'v') PyList_SetItem(arguments, k, as_argument(kinds[k], words[k]));
        if (kinds[k] == 'S' && words[k]) {
            object *scalar = find(words[k], SCALAR);
            if ((hold = scalar)) Py_IncRef(scalar), PyList_SetItem(arguments, k, scalar);
        }
    }
    for (ssize_t k = 0; hold && k < PyTuple_Size(guards); k++) {
        object *guard = PyTuple_GetItem(guards, k);
        object *answer = PyObject_CallFunctionObjArgs(PyTuple_GetItem(guard, 0), arguments, NULL);
        hold = answer && PyObject_RichCompareBool(answer, PyTuple_GetItem(guard, 1), EQUAL) == 1;
        Py_DecRef(answer);
    }
    return hold ? arguments : (Py_DecRef(arguments), NULL);
}

static aclOpExecutor *new_executor(object *shortcut, object *arguments, const struct reading *r)
{
    object *made = PyType_GenericAlloc(SHARED(EXECUTOR), 0), *names = SHARED(EXECUTOR_SLOTS);
    object *slots[] = {shortcut, arguments, r->tensors, r->data, PyTuple_GetItem(shortcut, PLAN_OF),
                       PyTuple_GetItem(shortcut, PROGRAM_OF), PyTuple_GetItem(shortcut, WORKSPACE_BYTES_OF), SHARED(NO)};
    for (ssize_t k = 0; made && k < PyTuple_Size(names); k++) PyObject_SetAttr(made, PyTuple_GetItem(names, k), slots[k]);
    if (made && PyList_Size(SHARED(OBSERVERS))) Py_DecRef(PyObject_CallFunctionObjArgs(SHARED(NOTE_CREATION), made, NULL));
    return PyErr_Occurred() ? (Py_DecRef(made), NULL) : publish(made);
}

/* A call is remembered the second time that it comes, since many come only once. */
static void remember(int number, object *key, bool is_new, const struct reading *r, aclOpExecutor *executor)
{
    object *shortcut = is_new ? Py_BuildValue("") : PyObject_CallMethod(bridge, "shortcut_for", "iOK", number, key, ADDRESS(executor));
    if (PyDict_Size(SHARED(SHORTCUTS)) >= MOST_SHORTCUTS) PyDict_Clear(SHARED(SHORTCUTS));
    if (shortcut && (shortcut == none || shortcut == SHARED(NO) || are_apart(r, spans_of(shortcut))))
        PyDict_SetItem(SHARED(SHORTCUTS), key, shortcut);
    Py_DecRef(shortcut);
}

/* An ordinary exception will come again in the general function. Ctrl-C would not. */
static bool may_go_on(void)
{
    if (PyErr_Occurred() && PyErr_ExceptionMatches(*ordinary_exception)) PyErr_Clear();
    return !PyErr_Occurred();
}

static object *prepare_generally(int number, const char *kinds, const uint64_t *words)
{
    object *arguments = PyTuple_New((ssize_t)strlen(kinds));
    for (ssize_t k = 0; arguments && kinds[k]; k++) PyTuple_SetItem(arguments, k, as_argument(kinds[k], words[k]));
    object *reply = PyErr_Occurred() ? NULL : PyObject_CallObject(functions[number], arguments);
    Py_DecRef(arguments);
    return reply;
}

__attribute__((noinline)) static aclnnStatus first_phase(int number, const char *name, void *from, const char *kinds,
                                                         const uint64_t *words, uint64_t *size, aclOpExecutor **executor)
{
    struct call call;
    if (!enter(&call, from)) return ACLNN_ERR_INNER;
    struct reading r;
    r.tensors = PyList_New(0), r.data = PyList_New(0), r.count = r.length = 0;
    bool is_read = size && executor && r.tensors && r.data && note(&r, number);
    for (int k = 0; is_read && kinds[k]; k++) is_read = note_argument(&r, kinds[k], words[k]);
    object *key = is_read ? PyBytes_FromStringAndSize((char *)r.key, r.length * sizeof *r.key) : NULL;
    object *known = key ? PyDict_GetItem(SHARED(SHORTCUTS), key) : NULL, *arguments = NULL, *reply = NULL;
    Py_IncRef(known);

    aclnnStatus status = ACLNN_ERR_INNER;
    aclOpExecutor *made = NULL;
    if (known && known != none && known != SHARED(NO) && are_apart(&r, spans_of(known)))
        if ((arguments = guarded_arguments(known, kinds, words))) made = new_executor(known, arguments, &r);
    if (made) {
        status = 0, *size = integer(PyTuple_GetItem(known, WORKSPACE_BYTES_OF)), *executor = made;
    } else if (may_go_on()) {
        reply = size && executor ? prepare_generally(number, kinds, words) : refuse_null(name, size ? "executor" : "workspaceSize");
        if (reply && !(status = status_of(reply))) {
            *size = integer(PyTuple_GetItem(reply, 0)), *executor = (void *)integer(PyTuple_GetItem(reply, 1));
            if (key && (!known || known == none)) remember(number, key, !known, &r, *executor);
        }
    }
    Py_DecRef(arguments), Py_DecRef(known), Py_DecRef(key), Py_DecRef(r.tensors), Py_DecRef(r.data);
    leave(&call, reply);
    return status;
}
