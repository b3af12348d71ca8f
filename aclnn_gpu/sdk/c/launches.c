/* The second phase of a call that has a shortcut: see operators.c. */

#define SLOTS_READ 4 /* of an executor: its shortcut, arguments, tensors and data */
#define MOST_JOINED_CALLS 256
#define MOST_JOINED_NANOSECONDS 2e6

enum { BLANK_RECORDS, LATE_WORDS, BATCHED_WORDS, NEW_SLOTS, SLOT_COUNT, NANOSECONDS_OF };

struct late_word {
    int64_t position, source, distance;
};

/* What Python has said of an address, or else of the last one that it was asked about, if that is in the same allocation.
 * Sets the bytes from `data` to that allocation's end. */
static object *vouched_for(object *data, object *device, uint64_t *room)
{
    static object *asked;
    object *known = PyDict_GetItem(SHARED(VOUCHED), data);
    int64_t distance = 0;
    if (!known && asked && (known = PyDict_GetItem(SHARED(VOUCHED), asked))) {
        distance = (int64_t)(integer(data) - integer(asked));
        if (distance >= (int64_t)integer(PyTuple_GetItem(known, 2)) || distance < -(int64_t)integer(PyTuple_GetItem(known, 3))) known = NULL;
    }
    Py_IncRef(known);
    if (!known) {
        Py_IncRef(data), Py_DecRef(asked), asked = data, distance = 0;
        known = PyObject_CallFunctionObjArgs(SHARED(VOUCH), data, device, NULL);
    }
    if (known && known != none) *room = integer(PyTuple_GetItem(known, 2)) - distance;
    return known;
}

/* Adds to `holders` the allocation that holds a span, if one of the device's plainly does. */
static bool hold(object *holders, object *data, const struct span *span, object *device)
{
    uint64_t room = 0;
    object *known = vouched_for(data, device, &room);
    bool holds = room && PyTuple_GetItem(known, 1) == device && !((integer(data) + span->offset) % span->itemsize) &&
                 span->low >= 0 && (uint64_t)span->high <= room && !PyList_Append(holders, PyTuple_GetItem(known, 0));
    Py_DecRef(known);
    return holds;
}

/* Fills in the addresses of the frame, if the tensors are where they were and all is in the device's reach. */
static bool locate(object *const *slots, object *holders, uint64_t *frame, uint64_t workspace, uint64_t size)
{
    object *shortcut = slots[0], *tensors = slots[2], *data = slots[3], *device = PyTuple_GetItem(shortcut, DEVICE_OF);
    const struct span *spans = spans_of(shortcut), room = {0, integer(PyTuple_GetItem(shortcut, WORKSPACE_BYTES_OF)), 0, 1, 1};
    bool is_sound = true;
    for (ssize_t k = 0; is_sound && k < PyList_Size(data); k++) {
        object *then = PyList_GetItem(data, k), *now = PyObject_GetAttr(PyList_GetItem(tensors, k), SHARED(DATA));
        *frame = integer(then);
        is_sound = now == then && !meet(*frame++, spans + k, workspace, &room) &&
                   (spans[k].low == spans[k].high || hold(holders, then, spans + k, device));
        Py_DecRef(now);
    }
    if (!is_sound || !room.high) return is_sound;
    object *address = PyLong_FromUnsignedLongLong(workspace);
    is_sound = address && size >= (uint64_t)room.high && hold(holders, address, &room, device);
    *frame = workspace + -workspace % SCRATCH_ALIGNMENT;
    Py_DecRef(address);
    return is_sound;
}

static bool find_words(uint64_t *frame, object *finders, object *arguments)
{
    for (ssize_t k = 0; k < PyTuple_Size(finders); k++) {
        object *bits = PyObject_CallFunctionObjArgs(PyTuple_GetItem(finders, k), arguments, NULL);
        if (!bits) return false;
        frame[k] = integer(bits), Py_DecRef(bits);
    }
    return true;
}

static void fill_in(uint64_t *words, object *late, const uint64_t *frame)
{
    const struct late_word *word = (void *)PyBytes_AsString(late);
    for (size_t left = PyBytes_Size(late) / sizeof *word; left--; word++) words[word->position] = frame[word->source] + word->distance;
}

static object *bound_command(object *launch, const uint64_t *frame)
{
    object *words = PySequence_GetSlice(PyTuple_GetItem(launch, 1), 0, INT32_MAX);
    struct buffer buffer;
    if (!words || PyObject_GetBuffer(words, &buffer, 0)) return Py_DecRef(words), NULL;
    fill_in(buffer.start, PyTuple_GetItem(launch, 2), frame);
    PyBuffer_Release(&buffer);
    object *command = PyObject_CallFunctionObjArgs(SHARED(PARTIAL), PyTuple_GetItem(launch, 0), words, NULL);
    Py_DecRef(words);
    return command;
}

/* As Program.bind makes them. */
static object *bound_commands(object *const *slots, object *holders, uint64_t workspace, uint64_t size)
{
    object *finders = PyTuple_GetItem(slots[0], WORDS), *launches = PyTuple_GetItem(slots[0], LAUNCHES);
    ssize_t first = PyList_Size(slots[3]) + 1;
    uint64_t frame[first + PyTuple_Size(finders)];
    if (!locate(slots, holders, frame, workspace, size) || !find_words(frame + first, finders, slots[1])) return NULL;
    object *commands = PyTuple_New(PyTuple_Size(launches));
    for (ssize_t k = 0; commands && k < PyTuple_Size(launches); k++) {
        object *command = bound_command(PyTuple_GetItem(launches, k), frame);
        if (!command) return Py_DecRef(commands), NULL;
        PyTuple_SetItem(commands, k, command);
    }
    return commands;
}

/* Borrowed from its owner. */
static object *member(object *owner, int name)
{
    object *found = PyObject_GetAttr(owner, SHARED(name));
    Py_DecRef(found);
    return found;
}

/* The work at the end of a stream's backlog, if this call may join it: see Backlog.keep_open. */
static object *open_work(object *shortcut, uint64_t stream_handle)
{
    object *batched = PyTuple_GetItem(shortcut, BATCHED), *stream = batched == none ? NULL : find(stream_handle, STREAM);
    object *work = stream ? member(member(stream, BACKLOG), OPEN_WORK) : none;
    if (work == none || PyList_Size(SHARED(OBSERVERS)) || member(stream, CAPTURE) != none) return NULL;
    if (PyTuple_GetItem(batched, NEW_SLOTS) != none && member(stream, STOPS_ON_FAILURE) != SHARED(NO)) return NULL;
    object *context = member(stream, CONTEXT);
    if (context != member(SHARED(THIS_THREAD), CONTEXT) || member(context, DEVICE) != PyTuple_GetItem(shortcut, DEVICE_OF)) return NULL;
    double sum = PyFloat_AsDouble(member(work, NANOSECONDS)) + PyFloat_AsDouble(PyTuple_GetItem(batched, NANOSECONDS_OF));
    return sum < MOST_JOINED_NANOSECONDS && PyList_Size(member(work, KEEPS_ALIVE)) < MOST_JOINED_CALLS ? work : NULL;
}

static bool add_time(object *owner, object *nanoseconds)
{
    object *sum = PyFloat_FromDouble(PyFloat_AsDouble(member(owner, NANOSECONDS)) + PyFloat_AsDouble(nanoseconds));
    bool is_added = sum && !PyObject_SetAttr(owner, SHARED(NANOSECONDS), sum);
    Py_DecRef(sum);
    return is_added;
}

/* No Python code runs here, so no other thread does. */
static bool add_to(object *work, object *batched, const uint64_t *frame, object *holders, object *status_slots)
{
    object *commands = member(work, COMMANDS), *batch = PyList_GetItem(commands, PyList_Size(commands) - 1);
    object *blank = PyTuple_GetItem(batched, BLANK_RECORDS), *nanoseconds = PyTuple_GetItem(batched, NANOSECONDS_OF);
    object *records = PyBytes_FromStringAndSize(NULL, PyBytes_Size(blank)), *added = NULL;
    if (!records) return false;
    fill_in(memcpy((char *)PyBytes_AsString(records), PyBytes_AsString(blank), PyBytes_Size(blank)), PyTuple_GetItem(batched, LATE_WORDS), frame);
    if (!PyList_Append(member(work, KEEPS_ALIVE), holders) && add_time(work, nanoseconds) && add_time(batch, nanoseconds) &&
        !(status_slots && PyList_SetSlice(member(work, SLOTS), INT32_MAX, INT32_MAX, status_slots)))
        added = PyObject_CallFunctionObjArgs(SHARED(EXTEND_ARRAY), member(batch, RECORDS), records, NULL);
    Py_DecRef(records), Py_DecRef(added);
    return added;
}

/* This spares a call a task of its own, and the stream's thread all work in Python. */
static bool join_open_work(object *const *slots, object *holders, uint64_t workspace, uint64_t size, uint64_t stream)
{
    object *work = open_work(slots[0], stream);
    if (!work) return false;
    object *batched = PyTuple_GetItem(slots[0], BATCHED), *finders = PyTuple_GetItem(batched, BATCHED_WORDS), *status_slots = NULL;
    ssize_t first = PyList_Size(slots[3]) + 1, count = integer(PyTuple_GetItem(batched, SLOT_COUNT));
    uint64_t frame[first + count + PyTuple_Size(finders)];
    Py_IncRef(work);
    bool is_bound = locate(slots, holders, frame, workspace, size) && find_words(frame + first + count, finders, slots[1]) &&
                    (!count || (status_slots = PyObject_CallNoArgs(PyTuple_GetItem(batched, NEW_SLOTS))));
    for (ssize_t k = 0; is_bound && k < count; k++) frame[first + k] = integer(member(PyList_GetItem(status_slots, k), SLOT_ADDRESS));
    object *still = is_bound ? find(stream, STREAM) : NULL; /* other threads may have run */
    bool has_joined = still && member(member(still, BACKLOG), OPEN_WORK) == work && add_to(work, batched, frame, holders, status_slots);
    Py_DecRef(status_slots), Py_DecRef(work);
    return has_joined;
}

/* The status, or else None or NULL. */
static object *launch_quickly(int number, uint64_t workspace, uint64_t size, uint64_t handle, uint64_t stream)
{
    object *executor = find(handle, EXECUTOR), *slots[SLOTS_READ] = {0}, *reply = NULL;
    for (int k = 0; executor && k < SLOTS_READ; k++) slots[k] = PyObject_GetAttr(executor, PyTuple_GetItem(SHARED(EXECUTOR_SLOTS), k));
    if (slots[0] && slots[0] != none && (int)integer(PyTuple_GetItem(slots[0], NUMBER)) + 1 == number) {
        object *holders = PyList_New(0), *commands = NULL;
        if (holders && join_open_work(slots, holders, workspace, size, stream)) {
            if ((executor = find(handle, EXECUTOR)) && member(executor, IS_REPEATABLE) == SHARED(NO)) retract(handle);
            reply = PyLong_FromLongLong(0);
        } else if (!PyErr_Occurred() && (commands = bound_commands(slots, holders, workspace, size))) {
            reply = PyObject_CallFunction(SHARED(SUBMIT), "KKOOK", handle, stream, commands, holders, workspace);
        }
        Py_DecRef(holders), Py_DecRef(commands);
    }
    for (int k = 0; k < SLOTS_READ; k++) Py_DecRef(slots[k]);
    return reply;
}

__attribute__((noinline)) static aclnnStatus second_phase(int number, void *from, void *workspace, uint64_t size,
                                                          aclOpExecutor *executor, aclrtStream stream)
{
    struct call call;
    if (!enter(&call, from)) return ACLNN_ERR_INNER;
    object *reply = launch_quickly(number, ADDRESS(workspace), size, ADDRESS(executor), ADDRESS(stream));
    if ((!reply || reply == none) && may_go_on()) {
        Py_DecRef(reply);
        reply = PyObject_CallFunction(functions[number], "KKKK", ADDRESS(workspace), (unsigned long long)size,
                                      ADDRESS(executor), ADDRESS(stream));
    }
    aclnnStatus status = reply && reply != none ? (aclnnStatus)integer(reply) : ACLNN_ERR_INNER;
    leave(&call, reply);
    return status;
}
