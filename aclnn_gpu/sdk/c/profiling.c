/* What torch_npu's two profilers call besides the aclprof functions. No header declares these. */

/* The driver's version. With one this old, the wheel reads the host's clock and not the card's. */
int halGetAPIVersion(int32_t *version) { return *version = 0; }

/* The layout of the wheel's C++ classes, with their pointers to virtual tables. */
struct feature {
    void *methods;
    char name[64];
    void *methods_of_info;
    char is_compatible[16], version[16], component[16], component_version[16], description[128];
};

/* Without these the wheel prints a warning at every start. Profiles always have shapes, and never attributes. */
aclError aclprofGetSupportedFeaturesV2(size_t *count, void **features)
{
    static struct feature known[] = {{NULL, "ATTR", NULL, "1", "1", "all", "all", "accepted"},
                                     {NULL, "AICORE_SHAPE", NULL, "1", "1", "all", "all", "always on"}};
    *count = sizeof known / sizeof *known, *features = known;
    return ACL_SUCCESS;
}

/* MSPTI, with mspti.py. */

enum { MSPTI_OK, MSPTI_INVALID, MSPTI_SECOND_SUBSCRIBER, MSPTI_NO_MORE, MSPTI_EMPTY = 5, MSPTI_INNER = 999 };
enum { MOST_EXTERNAL_IDS = 256 };

static atomic_bool has_subscriber;
static atomic_uint enabled_activities;
static void *request_buffer, *complete_buffer;
static __thread uint64_t external_ids[MOST_EXTERNAL_IDS];
static __thread int external_depth;

static uint64_t current_external_id(void) { return external_depth ? external_ids[external_depth - 1] : 0; }

int msptiSubscribe(void **subscriber)
{
    if (!subscriber) return MSPTI_INVALID;
    return atomic_exchange(&has_subscriber, true) ? MSPTI_SECOND_SUBSCRIBER : (*subscriber = &has_subscriber, MSPTI_OK);
}

int msptiUnsubscribe(void *subscriber)
{
    return subscriber == &has_subscriber && atomic_exchange(&has_subscriber, false) ? MSPTI_OK : MSPTI_INVALID;
}

int msptiActivityRegisterCallbacks(void *request, void *complete)
{
    return request && complete ? (request_buffer = request, complete_buffer = complete, MSPTI_OK) : MSPTI_INVALID;
}

static int enable_activity(unsigned kind, bool is_enabled)
{
    struct call call;
    if (!kind || kind >= 32) return MSPTI_INVALID;
    if (!enter(&call, NULL)) return MSPTI_INNER;
    object *reply = PyObject_CallMethod(bridge, "enable_activity", "IiK", kind, is_enabled,
                                        (unsigned long long)(uintptr_t)current_external_id);
    if (reply) enabled_activities = (enabled_activities & ~(1u << kind)) | (unsigned)is_enabled << kind;
    leave(&call, reply);
    return reply ? MSPTI_OK : MSPTI_INNER;
}

int msptiActivityEnable(unsigned kind) { return enable_activity(kind, true); }
int msptiActivityDisable(unsigned kind) { return enable_activity(kind, false); }
bool msptiActivityIsEnabled(unsigned kind) { return kind < 32 && enabled_activities >> kind & 1; }

int msptiActivityFlushAll(void)
{
    struct call call;
    if (!request_buffer) return MSPTI_INVALID;
    if (!enter(&call, NULL)) return MSPTI_INNER;
    object *reply = PyObject_CallMethod(bridge, "flush_activities", "KK", (unsigned long long)(uintptr_t)request_buffer,
                                        (unsigned long long)(uintptr_t)complete_buffer);
    leave(&call, reply);
    return reply ? MSPTI_OK : MSPTI_INNER;
}

int msptiActivityGetNextRecord(uint8_t *buffer, size_t valid_bytes, uint8_t **record)
{
    if (!buffer || !record) return MSPTI_INVALID;
    uint8_t *next = *record ? *record + ACTIVITY_BYTES : buffer;
    return next + ACTIVITY_BYTES > buffer + valid_bytes ? MSPTI_NO_MORE : (*record = next, MSPTI_OK);
}

/* All kinds of id share one stack, as the wheel uses only one. */
int msptiActivityPushExternalCorrelationId(int kind, uint64_t id)
{
    return external_depth == MOST_EXTERNAL_IDS ? MSPTI_NO_MORE : (external_ids[external_depth++] = id, MSPTI_OK);
}

int msptiActivityPopExternalCorrelationId(int kind, uint64_t *id)
{
    if (!external_depth) return MSPTI_EMPTY;
    if (id) *id = current_external_id();
    return external_depth--, MSPTI_OK;
}
