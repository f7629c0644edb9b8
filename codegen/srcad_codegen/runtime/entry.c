/* A function that checks a call's guards, runs a program and nests its results, all without
   running Python code. `entries.py` builds its table and describes the instructions. */

enum { ENTRY_CODE, ENTRY_OBJECTS, ENTRY_PROGRAM, ENTRY_RESULTS, ENTRY_MISMATCH, ENTRY_FAILURE, ENTRY_NO_KEYWORDS };

enum {
    FETCH_CONSTANT, FETCH_ITEM, FETCH_ATTRIBUTE, FETCH_APPLY,
    CHECK_IS, CHECK_SAME, CHECK_DIFFERS, CHECK_TYPE, CHECK_EQUAL, CHECK_LENGTH, CHECK_KEYS,
    CHECK_LACKS, CHECK_ARRAY, CHECK_APPLY, PASS_INPUT
};

typedef struct { sr_int operation, slot, operand; } instruction;
typedef struct { sr_int slots, inputs, rejects_nans; instruction instructions[]; } entry_code;
typedef struct { sr_int flag_mask, flags, rank, extents[]; } array_pattern;

static int fits_array(py_array *array, py_tuple *expected) {
    py_object *dtype = items_of(expected)[0];
    const array_pattern *pattern = (array_pattern *)PyBytes_AsString(items_of(expected)[1]);
    if (array->head.type != PyArray_Type || array->rank != pattern->rank ||
        (array->flags & pattern->flag_mask) != pattern->flags)
        return 0;
    for (int axis = 0; axis < array->rank; axis++) {
        sr_int extent = array->shape[axis], wanted = pattern->extents[axis];
        /* A pattern of -n admits an empty axis, or one of at least n. */
        if (wanted >= 0 ? extent != wanted : extent > 0 && extent < -wanted) return 0;
    }
    return array->dtype == dtype || PyObject_RichCompareBool(array->dtype, dtype, PY_EQUAL) == 1;
}

static int has_keys(py_object *mapping, py_tuple *keys) {
    if (PyObject_Size(mapping) != keys->length) return 0;
    if (!keys->length) return 1;
    py_object *found = PySequence_Tuple(mapping);
    int same = found && PyObject_RichCompareBool(found, &keys->head, PY_EQUAL) == 1;
    Py_DecRef(found);
    return same;
}

static int is_equal(py_object *value, py_object *expected) {
    if (value->type != expected->type) return 0;
    if (value->type == &PyFloat_Type) /* by bits, which tells 0.0 from -0.0 */
        return !memcmp(&((py_number *)value)->real, &((py_number *)expected)->real, sizeof(double));
    return PyObject_RichCompareBool(value, expected, PY_EQUAL) == 1;
}

static int satisfies(py_object *value, py_object *predicate) {
    py_object *answer = PyObject_CallFunction(predicate, "(O)", value);
    int holds = answer && PyObject_IsTrue(answer) == 1;
    Py_DecRef(answer);
    return holds;
}

static py_object *fetch(const instruction *step, py_object *parent, py_object *key) {
    if (step->operation == FETCH_CONSTANT) return new_reference(key);
    if (step->operation == FETCH_ATTRIBUTE) return PyObject_GetAttr(parent, key);
    if (step->operation == FETCH_APPLY) return PyObject_CallFunction(key, "(O)", parent);
    py_tuple *tuple = (py_tuple *)parent;
    if (parent->type == &PyTuple_Type && step->operand >= 0 && step->operand < tuple->length)
        return new_reference(items_of(tuple)[step->operand]);
    return PyObject_GetItem(parent, key);
}

static int passes(const instruction *step, py_object **slots, py_object *expected) {
    py_object *value = slots[step->slot];
    switch (step->operation) {
    case CHECK_IS: return value == expected;
    case CHECK_SAME: return value == slots[step->operand];
    case CHECK_DIFFERS: return value != slots[step->operand];
    case CHECK_TYPE: return value->type == expected;
    case CHECK_EQUAL: return is_equal(value, expected);
    case CHECK_LENGTH: return PyObject_Size(value) == step->operand;
    case CHECK_KEYS: return has_keys(value, (py_tuple *)expected);
    case CHECK_LACKS: return PySequence_Contains(value, expected) == 0;
    case CHECK_ARRAY: return fits_array((py_array *)value, (py_tuple *)expected);
    default: return satisfies(value, expected);
    }
}

/* True if the call fits. Either way, the caller must drop the slots that were `filled`. */
static int gather_inputs(const entry_code *code, py_tuple *objects, py_object **slots, sr_int *filled,
                         py_object **inputs) {
    for (sr_int index = 0; index < objects->length; index++) {
        const instruction *step = &code->instructions[index];
        py_object *object = items_of(objects)[index];
        if (step->operation == PASS_INPUT) {
            inputs[step->operand] = slots[step->slot];
        } else if (step->operation > FETCH_APPLY) {
            if (!passes(step, slots, object)) return 0;
        } else {
            if (!(slots[*filled] = fetch(step, slots[step->slot], object))) return 0;
            ++*filled;
        }
    }
    return 1;
}

static py_object *nest(py_object *plan, py_tuple *results, py_object **slots) {
    if (plan == &_Py_NoneStruct) return new_reference(plan);
    if (plan->type == &PyLong_Type) return new_reference(items_of(results)[PyLong_AsLongLong(plan)]);
    if (plan->type != &PyTuple_Type) return PyObject_CallFunction(plan, "OOO", results, slots[0], slots[1]);
    py_tuple *parts = (py_tuple *)plan, *nested = (py_tuple *)PyTuple_New(parts->length);
    for (sr_int index = 0; nested && index < parts->length; index++) {
        if ((items_of(nested)[index] = nest(items_of(parts)[index], results, slots))) continue;
        Py_DecRef(&nested->head);
        return 0;
    }
    return (py_object *)nested;
}

enum { NPY_FLOAT = 11, NPY_DOUBLE = 12, LONGEST_SEARCH = 1024 /* more would show in the time of a call */ };

static int holds_nan(py_object *result) {
    static py_dtype *singles, *doubles;
    if (!doubles) {
        singles = (py_dtype *)PyArray_DescrFromType(NPY_FLOAT);
        doubles = (py_dtype *)PyArray_DescrFromType(NPY_DOUBLE);
    }
    py_object *type = result->type;
    const void *data = &((py_number *)result)->real;
    sr_int size = 1;
    if (type == PyArray_Type) {
        py_array *array = (py_array *)result;
        for (int axis = 0; axis < array->rank; axis++) size *= array->shape[axis];
        if (size > LONGEST_SEARCH || !(array->flags & (NPY_CONTIGUOUS | NPY_FORTRAN))) return 0;
        type = ((py_dtype *)array->dtype)->scalar_type;
        data = array->data;
    }
    int found = 0;
    if (type == doubles->scalar_type || type == &PyFloat_Type)
        for (sr_int k = 0; k < size; k++) found |= __builtin_isnan(((const double *)data)[k]);
    if (type == singles->scalar_type)
        for (sr_int k = 0; k < size; k++) found |= __builtin_isnan(((const float *)data)[k]);
    return found;
}

static int is_rejected(const entry_code *code, py_tuple *results) {
    for (sr_int index = 0; code->rejects_nans && index < results->length; index++)
        if (holds_nan(items_of(results)[index])) return 1;
    return 0;
}

static py_object *enter(py_tuple *entry, py_object *args, py_object *kwargs) {
    py_object **parts = items_of(entry);
    const entry_code *code = (entry_code *)PyBytes_AsString(parts[ENTRY_CODE]);
    py_object *slots[code->slots], *inputs[code->inputs + 1], *nested = 0;
    sr_int filled = 2;
    slots[0] = args;
    slots[1] = kwargs ? kwargs : parts[ENTRY_NO_KEYWORDS];
    /* Another thread may replace this entry, and drop it, while it runs. */
    Py_IncRef(&entry->head);
    if (gather_inputs(code, (py_tuple *)parts[ENTRY_OBJECTS], slots, &filled, inputs)) {
        py_object *results = invoke((py_tuple *)parts[ENTRY_PROGRAM], inputs, code->inputs);
        if (results) {
            nested = is_rejected(code, (py_tuple *)results) ? PyObject_Call(parts[ENTRY_MISMATCH], args, kwargs)
                                                            : nest(parts[ENTRY_RESULTS], (py_tuple *)results, slots);
            Py_DecRef(results);
        } else if (PyErr_ExceptionMatches(PyExc_Exception)) {
            py_object *error = take_exception();
            nested = PyObject_CallFunction(parts[ENTRY_FAILURE], "NOO", error, args, slots[1]);
        }
    } else if (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
        nested = PyObject_Call(parts[ENTRY_MISMATCH], args, kwargs);
    }
    while (filled > 2) Py_DecRef(slots[--filled]);
    Py_DecRef(&entry->head);
    return nested;
}

SR_EXPORT py_object *sr_entry(py_object *parts) {
    static py_method method = {"entry", enter, METH_VARARGS | METH_KEYWORDS, 0};
    return PyCFunction_NewEx(&method, parts, 0);
}
