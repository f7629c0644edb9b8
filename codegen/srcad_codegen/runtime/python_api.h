/* The parts of CPython's and NumPy 2's binary interfaces that the runtime uses, declared here so
   that neither's headers need be installed. `binding.py` checks every field that is read against
   sample objects, before the runtime starts. */

typedef struct py_object { sr_int references; struct py_object *type; } py_object;
typedef struct { py_object head; sr_int length; } py_tuple; /* see `items_of` */
typedef struct { py_object head; double real, imaginary; } py_number; /* NumPy's scalars too */
typedef struct { py_object head; py_object *scalar_type; } py_dtype;
typedef struct { const char *name; void *function; int flags; const char *doc; } py_method;

typedef struct {
    py_object head;
    char *data;
    int rank;
    sr_int *shape, *strides;
    py_object *base, *dtype;
    int flags;
} py_array;

#define PUBLISH_OFFSET(kind, field) \
    SR_EXPORT const sr_int sr_offset_##kind##_##field = __builtin_offsetof(py_##kind, field)

PUBLISH_OFFSET(object, type);
PUBLISH_OFFSET(tuple, length);
PUBLISH_OFFSET(number, real);
PUBLISH_OFFSET(dtype, scalar_type);
PUBLISH_OFFSET(array, data);
PUBLISH_OFFSET(array, rank);
PUBLISH_OFFSET(array, shape);
PUBLISH_OFFSET(array, strides);
PUBLISH_OFFSET(array, dtype);
PUBLISH_OFFSET(array, flags);

/* Versions of CPython differ in what lies before a tuple's items, so `sr_start` is told. */
static sr_int tuple_items_offset;

static py_object **items_of(py_tuple *tuple) { return (py_object **)((char *)tuple + tuple_items_offset); }

enum { METH_VARARGS = 1, METH_KEYWORDS = 2, METH_FASTCALL = 0x80, PY_EQUAL = 2 };

#pragma GCC visibility push(default)
extern py_object _Py_NoneStruct;
extern py_object PyFloat_Type, PyLong_Type, PyTuple_Type;
extern py_object *PyExc_Exception, *PyExc_MemoryError, *PyExc_TypeError, *PyExc_ValueError;

void Py_IncRef(py_object *);
void Py_DecRef(py_object *);
py_object *Py_BuildValue(const char *, ...);
py_object *PyBool_FromLong(long);
char *PyBytes_AsString(py_object *);
void *PyCapsule_GetPointer(py_object *, const char *);
py_object *PyCapsule_New(void *, const char *, void (*)(py_object *));
py_object *PyCFunction_NewEx(py_method *, py_object *, py_object *);
py_object *PyComplex_FromDoubles(double, double);
int PyErr_CheckSignals(void);
void PyErr_Clear(void);
int PyErr_ExceptionMatches(py_object *);
void PyErr_Fetch(py_object **, py_object **, py_object **);
py_object *PyErr_Format(py_object *, const char *, ...);
void PyErr_NormalizeException(py_object **, py_object **, py_object **);
py_object *PyErr_Occurred(void);
void PyErr_SetObject(py_object *, py_object *);
void PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void);
int PyException_SetTraceback(py_object *, py_object *);
py_object *PyFloat_FromDouble(double);
py_object *PyList_New(sr_int);
int PyList_SetItem(py_object *, sr_int, py_object *);
sr_int PyLong_AsLongLong(py_object *);
py_object *PyLong_FromLongLong(sr_int);
py_object *PyObject_Call(py_object *, py_object *, py_object *);
py_object *PyObject_CallFunction(py_object *, const char *, ...);
py_object *PyObject_GetAttr(py_object *, py_object *);
py_object *PyObject_GetItem(py_object *, py_object *);
int PyObject_IsTrue(py_object *);
int PyObject_RichCompareBool(py_object *, py_object *, int);
sr_int PyObject_Size(py_object *);
int PySequence_Contains(py_object *, py_object *);
py_object *PySequence_Tuple(py_object *);
py_object *PyTuple_New(sr_int);
#pragma GCC visibility pop

enum {
    NPY_CONTIGUOUS = 0x1, NPY_FORTRAN = 0x2, NPY_ENSURE_COPY = 0x20, NPY_ENSURE_ARRAY = 0x40,
    NPY_ALIGNED = 0x100, NPY_WRITABLE = 0x400, NPY_WRITE_BACK = 0x2000, NPY_MAX_RANK = 64
};

static void **numpy_api;

#define NPY_FUNCTION(index, result, ...) ((result(*)(__VA_ARGS__))numpy_api[index])
#define PyArray_Type ((py_object *)numpy_api[2])
#define PyArray_DescrFromType NPY_FUNCTION(45, py_object *, int)
#define PyArray_Scalar NPY_FUNCTION(60, py_object *, void *, py_object *, py_object *)
#define PyArray_Pack NPY_FUNCTION(65, int, py_object *, void *, py_object *)
#define PyArray_FromAny NPY_FUNCTION(69, py_object *, py_object *, py_object *, int, int, int, void *)
#define PyArray_NewCopy NPY_FUNCTION(85, py_object *, py_object *, int)
#define PyArray_NewFromDescr \
    NPY_FUNCTION(94, py_object *, py_object *, py_object *, int, sr_int *, sr_int *, void *, int, void *)
#define PyArray_SetBaseObject NPY_FUNCTION(282, int, py_object *, py_object *)
#define PyArray_ResolveWritebackIfCopy NPY_FUNCTION(302, int, py_object *)

static py_object *new_reference(py_object *object) {
    Py_IncRef(object);
    return object;
}
