/* The part of CPython's stable ABI that the hooks call. It is looked up when Python starts, since
   this library is loaded before any interpreter is. */
#pragma once
#include "ring.h"

typedef struct object object;
typedef object *(*call)(object *, object *, object *);
typedef int (*profiler)(object *, object *, int, object *);

struct method {
    const char *name;
    call function;
    int flags;
    const char *doc;
};
#define VARARGS_AND_KEYWORDS 3

#define PYTHON_FUNCTIONS(F)                                             \
    F(PyCFunction_NewEx, object *, struct method *, object *, object *) \
    F(PyObject_Call, object *, object *, object *, object *)            \
    F(PyObject_CallFunction, object *, object *, const char *, ...)     \
    F(PyObject_GetAttrString, object *, object *, const char *)         \
    F(PyTuple_GetItem, object *, object *, ptrdiff_t)                   \
    F(PyDict_GetItemString, object *, object *, const char *)           \
    F(PyLong_FromVoidPtr, object *, void *)                             \
    F(PyLong_AsVoidPtr, void *, object *)                               \
    F(PyLong_AsLong, long, object *)                                    \
    F(PyUnicode_CompareWithASCIIString, int, object *, const char *)    \
    F(PyFrame_GetCode, object *, object *)                              \
    F(PyEval_SetProfile, void, profiler, object *)                      \
    F(Py_IncRef, void, object *)                                        \
    F(Py_DecRef, void, object *)

#define DECLARE(name, returns, ...) returns (*name)(__VA_ARGS__);
extern struct python {
    PYTHON_FUNCTIONS(DECLARE)
    object *none;
} py;
