/* Descriptors and executors that live here, as words, so that making and destroying them needs no GIL.
 *
 * Each `quick_` function says whether it has dealt with the call. If not, Python's does, or says why it fails.
 * Python takes over whatever it is handed: see replay/adoption.py. */

enum { HANDLE_SLOTS = 1 << 14, MOST_PROBES = 64, MOST_RANK = 8, MOST_MEMBERS = 1024 };

#define WORDS_IN(type) (sizeof(type) / sizeof(int64_t))

struct item {
    atomic_int users;
    char letter;
    uint64_t name; /* its handle, or the hash of a prepared call's key */
    size_t length, key_length;
    int64_t words[];
};

static int64_t table_lock; /* of the handles and the prepared calls */
static struct item *handle_table[HANDLE_SLOTS];
static uint64_t last_handle = 0x0AC2000000000000; /* Python's handles start lower. None is reused, or ever mapped */
static int executor_count;

/* Locks are plain words, so that Python can share them and a forked child can open them. */
static bool try_lock(int64_t *lock) { return !__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE); }

static void unlock(int64_t *lock) { __atomic_store_n(lock, 0, __ATOMIC_RELEASE); }

static void lock_table(void)
{
    while (!try_lock(&table_lock)) sched_yield();
}

static void unlock_table(void) { unlock(&table_lock); }

static bool is_running(void) { return __atomic_load_n(&is_ready, __ATOMIC_ACQUIRE) && !failure && Py_IsInitialized(); }

static struct item *new_item(char letter, size_t length)
{
    struct item *item = malloc(sizeof *item + length * sizeof *item->words);
    if (item) item->users = 1, item->letter = letter, item->length = length;
    return item;
}

static void release(struct item *item)
{
    if (!item || --item->users) return;
    if (item->letter == EXECUTOR) release((struct item *)((struct executor_header *)item->words)->prepared);
    free(item);
}

static struct item **slot_of(uint64_t handle) { return handle_table + handle / 16 % HANDLE_SLOTS; }

/* With the lock. The letter 0 matches any. */
static struct item *find(uint64_t handle, char letter)
{
    struct item *item = *slot_of(handle);
    return item && item->name == handle && (!letter || item->letter == letter) ? item : NULL;
}

/* Finds an item, and takes a reference that the caller releases. */
static struct item *hold(uint64_t handle, char letter)
{
    lock_table();
    struct item *item = find(handle, letter);
    if (item) item->users++;
    unlock_table();
    return item;
}

/* With the lock. Takes an item out of the table. */
static void drop(struct item *item)
{
    if (!item) return;
    *slot_of(item->name) = NULL, executor_count -= item->letter == EXECUTOR;
    release(item);
}

/* Takes the reference. Returns NULL if the table is too full. */
static void *publish(struct item *item)
{
    uint64_t handle = 0;
    lock_table();
    for (int probe = 0; item && !handle && probe < MOST_PROBES; probe++)
        if (!*slot_of(last_handle += 16)) *slot_of(handle = item->name = last_handle) = item;
    executor_count += handle && item->letter == EXECUTOR;
    unlock_table();
    if (!handle) release(item);
    return (void *)handle;
}

static char member_of(char letter) { return letter == TENSOR_LIST ? TENSOR : letter == SCALAR_LIST ? SCALAR : 0; }

/* With the lock. Anything but a list has no members that could be missing. */
static bool has_its_members(const struct item *item)
{
    for (size_t k = 0; member_of(item->letter) && k < item->length; k++)
        if (item->words[k] && !find(item->words[k], member_of(item->letter))) return false;
    return true;
}

static bool withdraw(const void *handle, char letter)
{
    lock_table();
    struct item *item = find(ADDRESS(handle), letter);
    bool is_ours = item && has_its_members(item);
    for (size_t k = 0; is_ours && member_of(letter) && k < item->length; k++) drop(find(item->words[k], 0));
    if (is_ours) drop(item);
    unlock_table();
    return is_ours;
}

static void *publish_members(char letter, const void *members, uint64_t count, size_t size)
{
    struct item *item = is_running() && count <= MOST_MEMBERS && (members || !count) ? new_item(letter, count) : NULL;
    if (!item) return NULL;
    for (uint64_t k = 0; k < count; k++) item->words[k] = 0, memcpy(item->words + k, (char *)members + k * size, size);
    lock_table();
    bool is_sound = has_its_members(item);
    unlock_table();
    return is_sound ? publish(item) : (release(item), NULL);
}

#define QUICK_CREATE(letter, result, values, size) (*(result) = publish_members(letter, values, size, sizeof *(values)))
#define QUICK_DESTROY(letter, status, handle) \
    (is_running() && ((!(handle) && letter != EXECUTOR) || withdraw(handle, letter)) && (*(status) = 0, true))

static bool quick_aclCreateScalar(aclScalar **scalar, void *value, aclDataType dtype)
{
    size_t size = (unsigned)dtype < sizeof ITEMSIZES ? ITEMSIZES[dtype] : 0;
    struct scalar_words words = {dtype};
    if (!value || !size) return false;
    memcpy((char *)&words + offsetof(struct scalar_words, low_bits), value, size);
    return (*scalar = publish_members(SCALAR, &words, WORDS_IN(words), sizeof(int64_t)));
}

static bool quick_aclCreateTensor(aclTensor **tensor, const int64_t *dims, uint64_t rank, aclDataType dtype,
                                  const int64_t *strides, int64_t offset, aclFormat format, const int64_t *storage_dims,
                                  uint64_t storage_rank, void *data)
{
    if (!is_running() || rank > MOST_RANK || storage_rank > MOST_RANK) return false;
    if ((rank && !dims) || (storage_rank && !storage_dims)) return false;
    struct item *item = new_item(TENSOR, WORDS_IN(struct tensor_header) + rank + (strides ? rank : 0) + storage_rank);
    if (!item) return false;
    struct tensor_header *header = (void *)item->words;
    *header = (struct tensor_header){.data = ADDRESS(data),
                                     .dtype = (int)dtype,
                                     .format = (int)format,
                                     .offset = offset,
                                     .rank = rank,
                                     .has_strides = strides != NULL,
                                     .storage_rank = storage_rank};
    int64_t *end = (int64_t *)(header + 1);
    for (uint64_t k = 0; k < rank; k++) *end++ = dims[k];
    for (uint64_t k = 0; strides && k < rank; k++) *end++ = strides[k];
    for (uint64_t k = 0; k < storage_rank; k++) *end++ = storage_dims[k];
    return (*tensor = publish(item));
}

static bool quick_aclSetAclOpExecutorRepeatable(aclnnStatus *status, aclOpExecutor *executor)
{
    struct item *item = is_running() ? hold(ADDRESS(executor), EXECUTOR) : NULL;
    if (item) ((struct executor_header *)item->words)->is_repeatable = true, *status = 0;
    return release(item), item != NULL;
}

/* For Python: see replay/services.py. */

static object *as_bytes(const void *words, size_t count)
{
    return PyBytes_FromStringAndSize(words, count * sizeof(int64_t));
}

static object *read_handle(object *unused, object *handle)
{
    struct item *item = hold(integer(handle), 0);
    object *found = item ? Py_BuildValue("CN", item->letter, as_bytes(item->words, item->length)) : Py_BuildValue("");
    return (void)unused, release(item), found;
}

static object *drop_handle(object *unused, object *handle)
{
    uint64_t number = integer(handle);
    lock_table();
    drop(find(number, 0));
    unlock_table();
    return (void)unused, Py_BuildValue("");
}

/* Making integers starts no collection and keeps the GIL, so it is safe under the lock. */
static object *executors_of(object *unused, object *tensor)
{
    object *found = PyList_New(0);
    lock_table();
    for (int slot = 0; found && executor_count && slot < HANDLE_SLOTS; slot++) {
        struct item *item = handle_table[slot];
        int64_t count = item && item->letter == EXECUTOR ? ((struct executor_header *)item->words)->tensors : 0;
        while (count && (uint64_t)item->words[item->length - count] != integer(tensor)) count--;
        object *handle = count ? PyLong_FromUnsignedLongLong(item->name) : NULL;
        if (handle) PyList_Append(found, handle), Py_DecRef(handle);
    }
    unlock_table();
    return (void)unused, found;
}
