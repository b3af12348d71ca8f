/* Arguments and results, between C and Python. */

enum element { INT64, INT32, FLOAT, BOOL, HANDLE };

static object *sequence(const void *items, uint64_t count, enum element kind)
{
    if (!items) return Py_BuildValue("");
    if (count > LONGEST_SEQUENCE) return PyObject_CallMethod(bridge, "too_long", "K", (unsigned long long)count);
    object *tuple = PyTuple_New((ssize_t)count);
    for (uint64_t k = 0; tuple && k < count; k++)
        PyTuple_SetItem(tuple, (ssize_t)k,
                        kind == FLOAT   ? PyFloat_FromDouble(((const float *)items)[k])
                        : kind == BOOL  ? PyLong_FromLongLong(((const unsigned char *)items)[k])
                        : kind == INT32 ? PyLong_FromLongLong(((const int32_t *)items)[k])
                        : kind == INT64 ? PyLong_FromLongLong(((const int64_t *)items)[k])
                                        : PyLong_FromLongLong((intptr_t)((void *const *)items)[k]));
    return tuple;
}

static object *text(const char *bytes) { return bytes ? PyUnicode_DecodeFSDefault(bytes) : Py_BuildValue(""); }

static object *refuse_null(const char *function, const char *parameter)
{
    return PyObject_CallMethod(bridge, "refuse_null", "ss", function, parameter);
}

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

static void store_struct(void *target, size_t size, object *value)
{
    object *bytes = PyObject_Bytes(value);
    if (bytes) memcpy(target, PyBytes_AsString(bytes), size);
    Py_DecRef(bytes);
}
