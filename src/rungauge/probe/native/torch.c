/* Observers for PyTorch's RecordFunction. Python finds the symbols and offsets (probe/abi.py), and
   a throwaway process has proved them before any of this runs in a job. */
#include <stdio.h>

#include "ring.h"

enum scope {
    SCOPE_FUNCTION,
    SCOPE_BACKWARD_FUNCTION,
    SCOPE_TORCHSCRIPT,
    SCOPE_USER = 7,
    SCOPES = 10
};
enum observer { OFF, OPERATORS, SHAPES, TICKS, RANGES, OBSERVERS };

/* at::RecordFunctionCallback */
struct callback {
    void *start, *end;
    double probability;
    bool scopes[SCOPES], needs_inputs, needs_outputs, needs_ids;
};

/* c10::IValue, and the part of c10::TensorImpl that starts at sizes_and_strides_ */
struct value {
    const char *payload;
    uint32_t tag;
};
struct extent {
    uint64_t dimensions;
    union {
        const int64_t *outside;
        int64_t inside[10];
    };
    int64_t storage_offset, elements;
    uint16_t dtype;
};

#define TENSOR_TAG 1
#define INLINE_DIMENSIONS 5
#define DTYPES 64

/* Filled in by Python. */
EXPORT struct {
    uint64_t (*add)(struct callback);
    void (*remove)(uint64_t);
    const char *(*name)(const void *);
    const char *(*debug_info)(uintptr_t);
    void (*inspect)(const void *);
    uintptr_t comms_kind, comms_vtable;
    int64_t inputs_at, extent_at, list_tag, group_name_at;
    char dtype_names[DTYPES][24];
    uint8_t dtype_bytes[DTYPES];
} rg_torch;

/* Autograd copies every registered callback twice a node, disabled ones too. So they are
   registered only while they are needed. */
static struct callback observers[OBSERVERS];
static uint64_t operator_handle, tick_handle, range_handle;

static void swap(uint64_t *handle, int observer) {
    uint64_t added = observer ? rg_torch.add(observers[observer]) : 0;
    uint64_t before = __atomic_exchange_n(handle, added, __ATOMIC_RELAXED);
    if (before) rg_torch.remove(before);
}

static struct rule {
    char prefix[32];
    uint8_t kind, phase;
} rules[16];

static __thread struct {
    uint64_t group;
    uint32_t peer;
} hint;

struct text {
    char data[512];
    size_t length;
};

static void append(struct text *text, const char *part) {
    while (*part && text->length < sizeof text->data) text->data[text->length++] = *part++;
}

static void append_number(struct text *text, uint64_t number) {
    char digits[21], *first = digits + sizeof digits - 1;
    *first = 0;
    do *--first = '0' + number % 10;
    while (number /= 10);
    append(text, first);
}

/* Reads fields rather than calling sizes(), which throws for nested and symbolic tensors. */
static int64_t describe_tensor(const char *tensor, struct text *text) {
    const struct extent *extent = (const void *)(tensor + rg_torch.extent_at);
    if (extent->dtype >= DTYPES || !rg_torch.dtype_bytes[extent->dtype]) return 0;
    const int64_t *sizes =
        extent->dimensions > INLINE_DIMENSIONS ? extent->outside : extent->inside;
    if (text->length) append(text, " ");
    append(text, rg_torch.dtype_names[extent->dtype]);
    append(text, "[");
    for (uint64_t i = 0; i < extent->dimensions; i++) {
        if (i) append(text, ",");
        append_number(text, sizes[i]);
    }
    append(text, "]");
    return extent->elements * rg_torch.dtype_bytes[extent->dtype];
}

static int64_t describe(const struct value *first, const struct value *last, struct text *text) {
    int64_t bytes = 0;
    for (const struct value *value = first; value < last; value++) {
        if (value->tag == TENSOR_TAG) {
            bytes += describe_tensor(value->payload, text);
        } else if (value->tag == rg_torch.list_tag) {
            /* c10::detail::ListImpl: a vtable, reference counts, then the vector. */
            const struct value *const *list = (const void *)(value->payload + 16);
            bytes += describe(list[0], list[1], text);
        }
    }
    return bytes;
}

static struct record inputs_of(const char *call) {
    struct record detail = {.time = -1, .type = DETAIL};
    if (!rg_torch.inputs_at) return detail;
    const struct {
        const struct value *first;
        size_t count;
    } *inputs = (const void *)(call + rg_torch.inputs_at);
    struct text text;
    text.length = 0;
    detail.time = describe(inputs->first, inputs->first + inputs->count, &text);
    if (text.length) detail.name = intern(text.data, text.length);
    return detail;
}

/* NCCL and its kin publish the group of the call in progress; Gloo's is known by its thread. */
static uint64_t current_group(void) {
    const char *info = rg_torch.group_name_at ? rg_torch.debug_info(rg_torch.comms_kind) : NULL;
    if (!info || *(const uintptr_t *)info != rg_torch.comms_vtable) return hint.group;
    const struct {
        const char *data;
        size_t length;
    } *name = (const void *)(info + rg_torch.group_name_at);
    return intern(name->data, name->length);
}

static inline struct record opening(const void *call, const char *name, int kind) {
    return (struct record){0, (uintptr_t)call, intern(name, strlen(name)), BEGIN, kind, 0, 0, 0};
}

static void range_starts(const void *call) {
    if (rg_torch.inspect) rg_torch.inspect(call);
    rg_meter.ranges++;
    if (!listening()) return;
    const char *name = rg_torch.name(call);
    const struct rule *rule = rules;
    while (rule->prefix[0] && strncmp(name, rule->prefix, strlen(rule->prefix))) rule++;
    if (rule->kind != KIND_COLLECTIVE) {
        rg_begin((uintptr_t)call, name, KIND_ANNOTATION, rule->phase);
        return;
    }
    struct record detail = inputs_of(call);
    detail.key = current_group();
    detail.value = hint.peer;
    hint.group = hint.peer = 0;
    emit_with(opening(call, name, KIND_COLLECTIVE), &detail);
}

static void range_ends(const void *call, void *context) {
    (void)context;
    rg_end((uintptr_t)call);
}

/* Switches to OPERATORS or SHAPES for the next `count` operators, or to neither. */
EXPORT void rg_record_operators(int observer, int64_t count) {
    int before = __atomic_exchange_n(&rg_meter.active, observer, __ATOMIC_RELAXED);
    rg_meter.stop_at = rg_meter.count + count;
    if (before == observer) return;
    swap(&operator_handle, observer);
    if (!before || !observer) rg_meter.since = now();
}

EXPORT void rg_observe_ranges(int on) { swap(&range_handle, on ? RANGES : OFF); }

EXPORT void rg_record_windows(int64_t operators) {
    if (!operators != !tick_handle) swap(&tick_handle, operators ? TICKS : 0);
    rg_meter.window = operators;
}

static inline void count_operator(void) {
    if (LIKELY(++rg_meter.count < rg_meter.stop_at && rg_control->state == RECORDING)) return;
    rg_meter.resume_at = now() + rg_meter.rest;
    rg_record_operators(0, 0);
}

static void operator_starts(const void *call) {
    count_operator();
    emit(opening(call, rg_torch.name(call), KIND_OP));
}

static void shaped_operator_starts(const void *call) {
    count_operator();
    struct record detail = inputs_of(call);
    detail.time = -1;
    emit_with(opening(call, rg_torch.name(call), KIND_OP), &detail);
}

static void operator_ends(const void *call, void *context) {
    (void)context;
    end(call);
}

static void ticks(const void *call) {
    (void)call;
    if (rg_meter.window && !rg_meter.active && rg_control->state == RECORDING && !paused &&
        now() >= rg_meter.resume_at)
        rg_record_operators(OPERATORS, rg_meter.window);
}

/* A start callback returns an empty std::unique_ptr through a hidden pointer: the first argument
   on x86-64, register x8 on AArch64. */
#if defined(__x86_64__)
#define START(body)                                               \
    static void *body##_entry(void **context, const void *call) { \
        body(call);                                               \
        *context = NULL;                                          \
        return context;                                           \
    }
#elif defined(__aarch64__)
#define START(body)                                         \
    void body##_body(const void *call) { body(call); }      \
    __attribute__((naked)) static void body##_entry(void) { \
        __asm__("str xzr, [x8]\n b " #body "_body");        \
    }
#else
#define START(body) \
    static void body##_entry(const void *call) { body(call), __builtin_trap(); }
#endif

START(range_starts)
START(operator_starts)
START(shaped_operator_starts)
START(ticks)

EXPORT void rg_classify(const char *prefix, int kind, int phase) {
    struct rule *rule = rules;
    while (rule->prefix[0]) rule++;
    snprintf(rule->prefix, sizeof rule->prefix, "%s", prefix);
    rule->kind = kind;
    rule->phase = phase;
}

/* Names the group and peer of this thread's next point-to-point call. */
EXPORT void rg_hint(const char *group, int peer) {
    hint.group = intern(group, strlen(group));
    hint.peer = peer + 1;
}

EXPORT uint64_t rg_intern(const char *text) { return intern(text, strlen(text)); }

EXPORT void rg_observe(void) {
    struct callback ranges = {range_starts_entry, range_ends, 1, {[SCOPE_USER] = 1}, 0, 0, 0};
    struct callback tick = {ticks_entry, NULL, 0.002, {[SCOPE_FUNCTION] = 1}, 0, 0, 0};
    struct callback operators = {operator_starts_entry, operator_ends, 1, {0}, 0, 0, 0};
    operators.scopes[SCOPE_FUNCTION] = operators.scopes[SCOPE_BACKWARD_FUNCTION] = true;
    operators.scopes[SCOPE_TORCHSCRIPT] = true;
    struct callback shapes = operators;
    shapes.start = shaped_operator_starts_entry;
    shapes.needs_inputs = true;
    observers[OPERATORS] = operators;
    observers[SHAPES] = shapes;
    observers[TICKS] = tick;
    observers[RANGES] = ranges;
    rg_observe_ranges(true);
}
