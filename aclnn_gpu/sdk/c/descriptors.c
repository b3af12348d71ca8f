/* A framework makes and destroys descriptors around every operator, so the plain cases run no Python code.
 * Each `quick_` function says whether it has dealt with the call. If not, the general one does, or says why it fails. */

#define MOST_QUICK_RANK 8
#define MOST_QUICK_ITEMS 64
#define MOST_TENSOR_TYPES 4096

enum { LIVE, NEXT_HANDLE, TENSOR, SCALAR, INT_ARRAY, TENSOR_LIST, EXECUTOR,
       NEW_TUPLE, PARTIAL, NO, SCALAR_TYPES, TENSOR_TYPES, SHORTCUTS, TYPE, STORAGE_SHAPE, DATA, EXECUTOR_SLOTS,
       OBSERVERS, NOTE_CREATION, VOUCHED, VOUCH, SUBMIT,
       STREAM, THIS_THREAD, BACKLOG, OPEN_WORK, CAPTURE, CONTEXT, DEVICE, COMMANDS, KEEPS_ALIVE, NANOSECONDS, IS_REPEATABLE,
       SLOTS, SLOT_ADDRESS, STOPS_ON_FAILURE, RECORDS, EXTEND_ARRAY };
#define SHARED(name) PyTuple_GetItem(kit, name)

struct visit {
    int gil, borrowed_count;
    bool was_own_code;
};

/* Python is spoken to only on a thread that it knows, and while no exception is on its way.
 * No Python code runs, so of all that isolation.c keeps out, only a garbage collection could start. */
static bool enter_quickly(struct visit *visit)
{
    if (!__atomic_load_n(&is_ready, __ATOMIC_ACQUIRE) || failure || !role) return false;
    if (!Py_IsInitialized() || !PyGILState_GetThisThreadState()) return false;
    ignore_leaks();
    visit->gil = PyGILState_Ensure();
    if (PyErr_Occurred()) return PyGILState_Release(visit->gil), watch_leaks(), false;
    visit->was_own_code = is_own_code, is_own_code = !owns_python;
    visit->borrowed_count = borrow_count();
    return true;
}

static bool leave_quickly(struct visit *visit, bool is_done)
{
    if (!is_done) PyErr_Clear();
    return_count(visit->borrowed_count);
    is_own_code = visit->was_own_code;
    PyGILState_Release(visit->gil);
    watch_leaks();
    return is_done;
}

/* Takes the reference. */
static void *publish(object *thing)
{
    object *handle = thing ? PyObject_CallNoArgs(SHARED(NEXT_HANDLE)) : NULL;
    uintptr_t number = handle && !PyDict_SetItem(SHARED(LIVE), handle, thing) ? integer(handle) : 0;
    Py_DecRef(handle), Py_DecRef(thing);
    return (void *)number;
}

/* The reference is borrowed. */
static object *find(uint64_t number, int kind)
{
    object *handle = PyLong_FromUnsignedLongLong(number);
    object *thing = handle ? PyDict_GetItem(SHARED(LIVE), handle) : NULL, *type = thing ? PyObject_Type(thing) : NULL;
    Py_DecRef(type), Py_DecRef(handle);
    return type == SHARED(kind) ? thing : NULL;
}

static bool retract(uint64_t number)
{
    object *handle = PyLong_FromUnsignedLongLong(number);
    bool is_done = handle && !PyDict_DelItem(SHARED(LIVE), handle);
    Py_DecRef(handle);
    return is_done;
}

static bool withdraw(const void *descriptor, int kind)
{
    struct visit visit;
    if (!descriptor) return true;
    if (!enter_quickly(&visit)) return false;
    object *thing = find((uintptr_t)descriptor, kind);
    for (ssize_t k = 0; thing && kind == TENSOR_LIST && k < PyTuple_Size(thing); k++)
        if (PyDict_DelItem(SHARED(LIVE), PyTuple_GetItem(thing, k))) PyErr_Clear();
    return leave_quickly(&visit, thing && retract((uintptr_t)descriptor));
}

static void *publish_tuple(const void *items, uint64_t count, int kind)
{
    struct visit visit;
    if ((count && !items) || count > MOST_QUICK_ITEMS || !enter_quickly(&visit)) return NULL;
    bool are_live = true;
    for (uint64_t k = 0; kind == TENSOR_LIST && k < count; k++) are_live &= find(((const uintptr_t *)items)[k], TENSOR) != NULL;
    object *members = !are_live ? NULL : count ? sequence(items, count, kind == TENSOR_LIST ? HANDLE : INT64) : PyTuple_New(0);
    void *handle = members ? publish(PyObject_CallFunctionObjArgs(SHARED(NEW_TUPLE), SHARED(kind), members, NULL)) : NULL;
    Py_DecRef(members);
    leave_quickly(&visit, handle);
    return handle;
}

static bool quick_aclCreateIntArray(aclIntArray **array, const int64_t *values, uint64_t size)
{
    return (*array = publish_tuple(values, size, INT_ARRAY));
}

static bool quick_aclCreateTensorList(aclTensorList **list, const aclTensor *const *values, uint64_t size)
{
    return (*list = publish_tuple(values, size, TENSOR_LIST));
}

static bool quick_aclDestroyIntArray(aclnnStatus *status, const aclIntArray *array)
{
    return withdraw(array, INT_ARRAY) && (*status = 0, true);
}

static bool quick_aclDestroyTensorList(aclnnStatus *status, const aclTensorList *list)
{
    return withdraw(list, TENSOR_LIST) && (*status = 0, true);
}

static bool quick_aclDestroyTensor(aclnnStatus *status, const aclTensor *tensor)
{
    return withdraw(tensor, TENSOR) && (*status = 0, true);
}

static bool quick_aclDestroyScalar(aclnnStatus *status, const aclScalar *scalar)
{
    return withdraw(scalar, SCALAR) && (*status = 0, true);
}

static bool quick_aclCreateScalar(aclScalar **scalar, void *value, aclDataType dtype)
{
    struct visit visit;
    if (!value || !enter_quickly(&visit)) return false;
    object *code = PyLong_FromLongLong(dtype), *known = code ? PyDict_GetItem(SHARED(SCALAR_TYPES), code) : NULL;
    if (known) {
        unsigned long long bits = 0;
        memcpy(&bits, value, integer(PyTuple_GetItem(known, 1)));
        *scalar = publish(PyObject_CallFunction(SHARED(NEW_TUPLE), "O(OK)", SHARED(SCALAR), PyTuple_GetItem(known, 0), bits));
    }
    Py_DecRef(code);
    return leave_quickly(&visit, *scalar);
}

/* All the arguments but the address, as bytes. */
static object *describe(const int64_t *dims, uint64_t rank, aclDataType dtype, const int64_t *strides, int64_t offset,
                        aclFormat format, const int64_t *storage_dims, uint64_t storage_rank)
{
    if (rank > MOST_QUICK_RANK || storage_rank > MOST_QUICK_RANK || (rank && !dims) || (storage_rank && !storage_dims))
        return NULL;
    int64_t words[5 + 3 * MOST_QUICK_RANK] = {(int64_t)rank, dtype, !strides, offset, format}, *end = words + 5;
    for (uint64_t k = 0; k < rank; k++) *end++ = dims[k], *end++ = strides ? strides[k] : 0;
    for (uint64_t k = 0; k < storage_rank; k++) *end++ = storage_dims[k];
    return PyBytes_FromStringAndSize((char *)words, (char *)end - (char *)words);
}

static bool quick_aclCreateTensor(aclTensor **tensor, const int64_t *dims, uint64_t rank, aclDataType dtype,
                                  const int64_t *strides, int64_t offset, aclFormat format, const int64_t *storage_dims,
                                  uint64_t storage_rank, void *data)
{
    struct visit visit;
    if (!enter_quickly(&visit)) return false;
    /* Allocating may collect garbage, and so let other threads run: that comes before anything is borrowed. */
    object *made = PyType_GenericAlloc(SHARED(TENSOR), 0), *address = PyLong_FromUnsignedLongLong((uintptr_t)data);
    object *key = describe(dims, rank, dtype, strides, offset, format, storage_dims, storage_rank);
    object *known = made && address && key ? PyDict_GetItem(SHARED(TENSOR_TYPES), key) : NULL;
    if (known) {
        PyObject_SetAttr(made, SHARED(TYPE), PyTuple_GetItem(known, 0));
        PyObject_SetAttr(made, SHARED(STORAGE_SHAPE), PyTuple_GetItem(known, 1));
        PyObject_SetAttr(made, SHARED(DATA), address);
        *tensor = publish(made), made = NULL;
    }
    Py_DecRef(made), Py_DecRef(address), Py_DecRef(key);
    return leave_quickly(&visit, *tensor);
}

/* Within the general call, once it has made a tensor. */
static void after_aclCreateTensor(object *handle, const int64_t *dims, uint64_t rank, aclDataType dtype,
                                  const int64_t *strides, int64_t offset, aclFormat format, const int64_t *storage_dims,
                                  uint64_t storage_rank, void *data)
{
    if (format == ACL_FORMAT_FRACTAL_NZ) return; /* whose type depends on the address too */
    object *made = PyDict_GetItem(SHARED(LIVE), handle);
    object *key = made ? describe(dims, rank, dtype, strides, offset, format, storage_dims, storage_rank) : NULL;
    object *known = key ? Py_BuildValue("NN", PyObject_GetAttr(made, SHARED(TYPE)), PyObject_GetAttr(made, SHARED(STORAGE_SHAPE))) : NULL;
    if (PyDict_Size(SHARED(TENSOR_TYPES)) >= MOST_TENSOR_TYPES) PyDict_Clear(SHARED(TENSOR_TYPES));
    if (known) PyDict_SetItem(SHARED(TENSOR_TYPES), key, known);
    (void)data, Py_DecRef(known), Py_DecRef(key);
}
