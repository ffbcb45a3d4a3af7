/* Hooks that are C callables. They add no frame, so tracebacks, warnings, debuggers and
   torch.compile see the program as it is. Only the stable ABI's functions are used, and no object
   layout, so one build serves every CPython. */
#include <stdlib.h>

#include "python.h"

struct python py;

EXPORT void rg_bind_python(void *(*find)(const char *), object *none) {
#define BIND(name, ...) py.name = find(#name);
    PYTHON_FUNCTIONS(BIND)
    py.none = none;
}

struct wrapper {
    struct method method;
    object *function, *before, *after;
    char *span;
    int phase;
};

/* Filled in by Python. `finished` is told of each outermost module call while it is set. */
EXPORT struct {
    call original;
    object *finished;
    bool (*grad_enabled)(void);
    int64_t type_at, type_name_at;
} rg_modules;

/* A module called within another span is part of that span: a layer, a transform, a recomputation.
 */
static __thread int depth;
static int backward_passes;

/* Whatever a callback raises is a signal handler's exception, and so belongs to the program. */
static object *unless_failed(object *reply, object *result) {
    py.Py_DecRef(reply ? reply : result);
    return reply ? result : NULL;
}

static object *call_wrapped(object *self, object *args, object *kwargs) {
    const struct wrapper *wrapper = py.PyLong_AsVoidPtr(self);
    int64_t began = now();
    if (wrapper->before &&
        !unless_failed(py.PyObject_CallFunction(wrapper->before, "(O)", args), self))
        return NULL;
    int nests = wrapper->phase != PHASE_NONE, backward = wrapper->phase == PHASE_BACKWARD;
    if (wrapper->span) rg_begin((uintptr_t)&began, wrapper->span, KIND_ANNOTATION, wrapper->phase);
    depth += nests;
    __atomic_add_fetch(&backward_passes, backward, __ATOMIC_RELAXED);
    object *result = py.PyObject_Call(wrapper->function, args, kwargs);
    int within_backward = __atomic_sub_fetch(&backward_passes, backward, __ATOMIC_RELAXED);
    depth -= nests;
    if (wrapper->span) rg_end((uintptr_t)&began);
    if (!result || !wrapper->after || (backward && within_backward)) return result;
    return unless_failed(py.PyObject_CallFunction(wrapper->after, "OOL", args, result, began),
                         result);
}

static object *keep(object *callable) {
    if (callable == py.none) return NULL;
    py.Py_IncRef(callable);
    return callable;
}

/* `function` between before(args) and after(args, result, began), recorded as `span` if given. */
EXPORT object *rg_wrap(object *function, const char *name, const char *span, int phase,
                       object *before, object *after) {
    struct wrapper *wrapper = malloc(sizeof *wrapper);
    if (!wrapper) return keep(function);
    *wrapper = (struct wrapper){{strdup(name), call_wrapped, VARARGS_AND_KEYWORDS, NULL},
                                keep(function),
                                keep(before),
                                keep(after),
                                span ? strdup(span) : NULL,
                                phase};
    return py.PyCFunction_NewEx(&wrapper->method, py.PyLong_FromVoidPtr(wrapper), NULL);
}

static void begin_forward(object *module, uint64_t key) {
    char name[128] = "forward ";
    const char *type = *(const char **)((const char *)module + rg_modules.type_at);
    strncat(name, *(const char *const *)(type + rg_modules.type_name_at), 100);
    int training = !rg_modules.grad_enabled || rg_modules.grad_enabled();
    rg_begin(key, name, KIND_ANNOTATION, training ? PHASE_FORWARD : PHASE_INFERENCE);
}

/* Stands in the tp_call slot of each torch.nn.Module class. */
EXPORT object *rg_call_module(object *module, object *args, object *kwargs) {
    if (LIKELY(depth) || backward_passes) return rg_modules.original(module, args, kwargs);
    int64_t began = rg_modules.finished ? now() : 0;
    begin_forward(module, (uintptr_t)&began);
    depth++;
    object *result = rg_modules.original(module, args, kwargs);
    depth--;
    rg_end((uintptr_t)&began);
    object *finished = rg_modules.finished;
    if (!result || !finished || !began) return result;
    return unless_failed(py.PyObject_CallFunction(finished, "KL", (uintptr_t)module, began),
                         result);
}

static object *collection(object *self, object *args, object *kwargs) {
    static const char *const names[] = {"garbage collection (generation 0)",
                                        "garbage collection (generation 1)",
                                        "garbage collection (generation 2)"};
    (void)self, (void)kwargs;
    object *phase = py.PyTuple_GetItem(args, 0), *info = py.PyTuple_GetItem(args, 1);
    if (!phase || !info) return NULL;
    if (py.PyUnicode_CompareWithASCIIString(phase, "start")) {
        if (listening()) rg_end((uintptr_t)&depth);
    } else {
        object *generation = py.PyDict_GetItemString(info, "generation");
        unsigned long index = generation ? py.PyLong_AsLong(generation) : 2;
        rg_begin((uintptr_t)&depth, names[index < 2 ? index : 2], KIND_RUNTIME, PHASE_NONE);
    }
    py.Py_IncRef(py.none);
    return py.none;
}

/* The callable for gc.callbacks. */
EXPORT object *rg_collection_hook(void) {
    static struct method method = {"rungauge", collection, VARARGS_AND_KEYWORDS, NULL};
    return py.PyCFunction_NewEx(&method, NULL, NULL);
}
