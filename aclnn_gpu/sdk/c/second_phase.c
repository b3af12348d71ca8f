/* The second phase of every operator. It puts the addresses into a prepared call, and launches it through a port.
 *
 * Whatever the port does not plainly allow goes to Python, which launches or refuses it: see replay/ports.py. */

enum { MOST_WAITING_WORDS = 8192 };

static struct port ports[MOST_PORTS];

static bool is_port_of(const struct port *port, int64_t stream)
{
    return port->is_open && port->context == current_context && (stream ? port->stream == stream : port->is_default);
}

/* The stream's port, locked; NULL if it has none that is open and free. */
static struct port *open_port(int64_t stream)
{
    for (struct port *port = ports; port < ports + MOST_PORTS; port++)
        if (is_port_of(port, stream) && try_lock(&port->lock))
            return is_port_of(port, stream) ? port : (unlock(&port->lock), NULL);
    return NULL;
}

/* Whether a tensor is aligned, and lies in memory that the port knows. A launch that lasts marks that as used. */
static bool is_in_reach(struct port *port, uint64_t data, const struct tensor_span *span, bool lasts)
{
    const struct memory_range *ranges = (void *)port->ranges;
    int64_t k = 0, low = data + span->low, high = data + span->high;
    if (low == high) return true;
    for (int64_t count = port->range_count; count > 1; count -= count / 2)
        if (ranges[k + count / 2].base <= low) k += count / 2;
    if (!port->range_count || low >= high || low >= ranges[k].end || (data + span->offset) % span->itemsize)
        return false;
    if ((int64_t)data < (ranges[k].reservation ? ranges[k].reservation : ranges[k].base) || low < ranges[k].base)
        return false;
    for (port->is_used[k] |= lasts; ranges[k].end < high; port->is_used[++k] |= lasts)
        if (k + 1 == port->range_count || !ranges[k].reservation ||
            ranges[k + 1].reservation != ranges[k].reservation || ranges[k + 1].base != ranges[k].end)
            return false;
    return true;
}

/* Writes the call's records after those that wait in the port, if all that it touches is in reach. */
static bool fill_in(struct port *port, struct item *executor, const struct call_header *call, uint64_t workspace,
                    bool lasts)
{
    int64_t count = ((struct executor_header *)executor->words)->tensors, addresses[count + 1 + call->status_words];
    const struct tensor_span *spans = (void *)(call + 1), scratch = {.high = call->workspace_bytes, .itemsize = 1};
    const struct patch *patches = (void *)(spans + count);
    for (int64_t k = 0; k < count; k++) {
        uint64_t data = pointers_of(executor)[k];
        if (!is_in_reach(port, data, spans + k, lasts) || meet(data, spans + k, workspace, &scratch)) return false;
        addresses[k] = data + spans[k].offset;
    }
    if (!is_in_reach(port, workspace, &scratch, lasts)) return false;
    addresses[count] = workspace + -workspace % SCRATCH_ALIGNMENT;
    for (int64_t k = 0; k < call->status_words; k++)
        addresses[count + 1 + k] = port->status_words + 8 * (call->first_status_word + k);
    int64_t *records =
        memcpy(port->records + port->length, patches + call->patches, call->record_words * sizeof *records);
    for (const struct patch *patch = patches; patch < patches + call->patches; patch++)
        records[patch->position] = addresses[patch->source] + patch->distance;
    return true;
}

#define EACH_LAUNCH(launch, records, words) \
    for (struct launch_header *launch = (void *)(records); (int64_t *)launch < (records) + (words); \
         launch = (void *)((int64_t *)launch + launch->length))

static void run_on_cpu(int64_t *records, int64_t words)
{
    femode_t programs_mode; /* which may flush subnormals */
    fegetmode(&programs_mode), fesetmode(FE_DFL_MODE);
    EACH_LAUNCH(launch, records, words)
        ((void (*)(int64_t, int64_t, void *))launch->function)(0, launch->size, launch + 1);
    fesetmode(&programs_mode);
}

/* Does as `enqueue` and `launch_kernels` in backends/cuda/driver.py. Returns the driver's status. */
static int run_on_gpu(const struct driver_calls *driver, int64_t *records, int64_t words)
{
    int (*launch_kernel)(int64_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, int64_t,
                         void **, void **) = (void *)driver->launch_kernel;
    int (*get_context)(int64_t *) = (void *)driver->get_context, (*set_context)(int64_t) = (void *)driver->set_context;
    int64_t outer = 0, null = 0;
    int status = get_context(&outer);
    if (!status && outer != driver->context) status = set_context(driver->context);
    EACH_LAUNCH(launch, records, words) {
        int64_t count = launch->length - WORDS_IN(*launch);
        void *parameters[count + HIDDEN_PARAMETERS];
        for (int64_t k = 0; k < count + HIDDEN_PARAMETERS; k++)
            parameters[k] = k < count ? (int64_t *)(launch + 1) + k : &null;
        if (!status)
            status = launch_kernel(launch->function, launch->size, 1, 1, launch->threads, 1, 1, launch->shared_bytes,
                                   driver->stream, parameters, NULL);
    }
    if (outer != driver->context && (outer || !driver->may_stay_current)) set_context(outer);
    return status;
}

struct outcome {
    bool is_launched, needs_attention, waits;
    int driver_status;
};

static bool has_room(const struct port *port, const struct call_header *call)
{
    return port->length + call->record_words <= MOST_WAITING_WORDS &&
           port->nanoseconds + call->nanoseconds <= MOST_JOINED_NANOSECONDS;
}

/* A GPU's launches start at once. A CPU's do if they are small and the stream is idle, and else wait for its worker. */
static struct outcome launch_through(struct port *port, struct item *executor, const struct call_header *call,
                                     uint64_t workspace)
{
    const struct driver_calls *driver = (void *)port->driver;
    const int64_t *status_words = (int64_t *)port->status_words;
    bool is_gpu = driver->launch_kernel;
    struct outcome outcome = {.waits = !port->is_idle ||
                                       (!is_gpu && (port->calls || call->nanoseconds >= HANDOVER_NANOSECONDS))};
    if (outcome.waits && (is_gpu || (port->calls && !has_room(port, call)))) return outcome;
    if (call->status_words && !status_words) return outcome;
    if (!(outcome.is_launched = fill_in(port, executor, call, workspace, outcome.waits || is_gpu))) return outcome;
    if (outcome.waits) {
        if (call->status_words)
            port->is_open = false; /* it ends its task, since its failure may stop all that follow */
        outcome.needs_attention = !port->calls++ || call->status_words;
        port->length += call->record_words, port->nanoseconds += call->nanoseconds;
    } else if (is_gpu) {
        outcome.needs_attention = (outcome.driver_status = run_on_gpu(driver, port->records, call->record_words));
        port->calls++;
    } else {
        run_on_cpu(port->records, call->record_words);
        for (int64_t k = 0; k < call->status_words; k++)
            outcome.needs_attention |= status_words[call->first_status_word + k] != 0;
    }
    return outcome;
}

__attribute__((noinline)) static aclnnStatus second_phase(int number, void *from, void *workspace, uint64_t size,
                                                          aclOpExecutor *handle, aclrtStream stream)
{
    struct outcome outcome = {0};
    struct port *port = NULL;
    struct item *executor = is_running() ? hold(ADDRESS(handle), EXECUTOR) : NULL;
    if (executor && key_of(executor)[0] + 1 == number && key_of(executor)[1] == current_context) {
        const struct executor_header *header = (void *)executor->words;
        const struct call_header *call = call_of((struct item *)header->prepared);
        if (!call->needs_python && size >= (uint64_t)call->workspace_bytes && (port = open_port(ADDRESS(stream)))) {
            if ((outcome = launch_through(port, executor, call, ADDRESS(workspace))).is_launched)
                port->last_function = number;
            unlock(&port->lock);
        }
        if (outcome.is_launched && !header->is_repeatable) withdraw(handle, EXECUTOR);
    }
    bool is_ours = executor;
    release(executor);
    if (outcome.is_launched && !outcome.needs_attention) return 0;

    struct call call;
    if (!enter(&call, from)) return ACLNN_ERR_INNER;
    unsigned long long arguments[] = {ADDRESS(workspace), size, ADDRESS(handle), ADDRESS(stream)};
    object *reply;
    if (outcome.is_launched)
        reply = PyObject_CallFunction(attend_to_port, "iiii", (int)(port - ports), number, outcome.waits,
                                      outcome.driver_status);
    else if (is_ours)
        reply = PyObject_CallFunction(launch_in_python, "OKKKK", functions[number], arguments[0], arguments[1],
                                      arguments[2], arguments[3]);
    else
        reply =
            PyObject_CallFunction(functions[number], "KKKK", arguments[0], arguments[1], arguments[2], arguments[3]);
    aclnnStatus status = reply ? (aclnnStatus)integer(reply) : ACLNN_ERR_INNER;
    leave(&call, reply);
    return status;
}

static void open_locks_after_fork(void)
{
    unlock_table();
    for (struct port *port = ports; port < ports + MOST_PORTS; port++)
        if (port->lock) unlock(&port->lock);
}

__attribute__((constructor)) static void guard_table_against_forks(void)
{
    pthread_atfork(lock_table, unlock_table, open_locks_after_fork);
}

/* For Python: see replay/services.py. */

static object *port_address(object *unused, object *number)
{
    return (void)unused, PyLong_FromUnsignedLongLong(ADDRESS(&ports[integer(number)]));
}

static object *take_from_port(object *unused, object *number)
{
    struct port *port = ports + integer(number);
    while (!try_lock(&port->lock)) { /* its holder may be waiting for room in CUDA's queue */
        void *state = PyEval_SaveThread();
        sched_yield();
        PyEval_RestoreThread(state);
    }
    int64_t calls = port->calls, nanoseconds = port->nanoseconds;
    object *records = calls ? as_bytes(port->records, port->length) : NULL;
    object *is_used = calls ? PyBytes_FromStringAndSize((char *)port->is_used, port->range_count) : NULL;
    if (calls) memset(port->is_used, 0, port->range_count);
    port->is_idle = port->calls = port->nanoseconds = port->length = 0;
    unlock(&port->lock);
    return (void)unused, calls ? Py_BuildValue("NLN", records, (long long)nanoseconds, is_used) : Py_BuildValue("");
}
