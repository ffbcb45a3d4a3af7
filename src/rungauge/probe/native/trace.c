/* --trace: records each call of the Python functions that probe/tracing.py chooses. */
#include <stdlib.h>

#include "python.h"

enum { CALL = 0, RETURN = 3 }; /* PyTrace_CALL and PyTrace_RETURN */
#define SLOTS 4096

/* What Python decided about a code object, which it keeps alive. `name` is 0 unless traced. */
struct choice {
    object *code;
    uint64_t name, file;
    long first_instruction;
    struct choice *next;
};

static struct choice *choices[SLOTS];
static object *choose, *disable;
static __thread char calls; /* Its address keeps the keys of threads apart. */
static __thread uint32_t depth;

static const struct choice *choice_for(object *code) {
    struct choice **slot = &choices[(uintptr_t)code / 16 % SLOTS], *choice;
    for (choice = __atomic_load_n(slot, __ATOMIC_ACQUIRE); choice; choice = choice->next)
        if (choice->code == code) return choice;
    static const struct choice untraced;
    if (!(choice = calloc(1, sizeof *choice))) return &untraced;
    object *reply = py.PyObject_CallFunction(choose, "OK", code, &choice->name);
    if (!reply) return NULL;
    py.Py_DecRef(reply);
    py.Py_IncRef(choice->code = code);
    choice->next = *slot;
    __atomic_store_n(slot, choice, __ATOMIC_RELEASE);
    return choice;
}

static uint64_t key(void) { return ((uintptr_t)&calls << 12) + depth; }

/* A generator's later turns take time but are not calls: they have a correlation. */
static void enter(const struct choice *choice, bool resumed) {
    depth++;
    if (!recording(0)) return;
    struct record file = {.time = -1, .name = choice->file, .type = DETAIL};
    emit_with((struct record){0, key(), choice->name, BEGIN, KIND_FUNCTION, 0, 0, resumed}, &file);
}

static void leave(void) {
    if (!depth) return;
    rg_end(key());
    depth--;
}

static int profile(object *self, object *frame, int what, object *argument) {
    (void)self, (void)argument;
    if (what != CALL && what != RETURN) return 0;
    object *code = py.PyFrame_GetCode(frame);
    const struct choice *choice = choice_for(code);
    py.Py_DecRef(code);
    if (!choice || !choice->name) return choice ? 0 : -1;
    if (what == RETURN) return leave(), 0;
    object *position = py.PyObject_GetAttrString(frame, "f_lasti");
    if (!position) return -1;
    enter(choice, py.PyLong_AsLong(position) > choice->first_instruction);
    py.Py_DecRef(position);
    return 0;
}

/* Before Python 3.12, for the calling thread. */
EXPORT void rg_trace_thread(object *token) { py.PyEval_SetProfile(profile, token); }

enum event { START, RESUME, THROW, LEAVE, UNWIND };

static object *monitor(object *self, object *args, object *kwargs) {
    (void)kwargs;
    enum event event = (uintptr_t)py.PyLong_AsVoidPtr(self);
    const struct choice *choice = choice_for(py.PyTuple_GetItem(args, 0));
    if (!choice) return NULL;
    if (choice->name) event < LEAVE ? enter(choice, event != START) : leave();
    /* Other functions then run at full speed. Python lets no one disable these two. */
    object *reply = choice->name || event == THROW || event == UNWIND ? py.none : disable;
    py.Py_IncRef(reply);
    return reply;
}

/* A callback for sys.monitoring. */
EXPORT object *rg_trace_monitor(uintptr_t event) {
    static struct method method = {"rungauge", monitor, VARARGS_AND_KEYWORDS, NULL};
    return py.PyCFunction_NewEx(&method, py.PyLong_FromVoidPtr((void *)event), NULL);
}

EXPORT void rg_trace(object *chooser, object *disabling) {
    py.Py_IncRef(choose = chooser);
    py.Py_IncRef(disable = disabling);
}
