/* Values between Python and the records of generated code. A string of space-separated types
   describes a record, whose fields are each aligned to 8 bytes. X is a NumPy dtype character.

     X      NumPy scalar                      aX2    array of rank 2, with any strides
     wX     Python bool, int, float, complex  cX2    the same, made C-contiguous
     [T     list of T, by copy                mX2    the same, written in place
     O      any object                        vX2    the same, handed out as a new object

   All of this needs the GIL. */

typedef struct {
    char form; /* as above, or 's' for a NumPy scalar */
    unsigned char code;
    int rank;
    sr_int size;
    const char *item; /* of a list */
} value_type;

typedef struct {
    sr_buffer *owner;
    char *data;
    sr_int extents[]; /* the shape, then the strides */
} any_array;

static py_object *dtypes[128];
static const char size_logarithm[128] = {
    ['h'] = 1, ['H'] = 1, ['e'] = 1, ['i'] = 2, ['I'] = 2, ['f'] = 2,
    ['l'] = 3, ['L'] = 3, ['d'] = 3, ['F'] = 3, ['D'] = 4,
};

static void start_boundary(py_object *numpy_capsule) {
    numpy_api = PyCapsule_GetPointer(numpy_capsule, 0);
    for (const char *code = "?bBhHiIlLefdFD"; *code; code++)
        dtypes[(int)*code] = PyArray_DescrFromType(*code);
}

/* Reads one type and returns where the next starts. */
static const char *parse_type(const char *text, value_type *type) {
    type->form = *text;
    type->rank = 0;
    type->size = sizeof(void *);
    switch (*text++) {
    case '[':
        type->item = text;
        while (*text && *text != ' ') text++;
        break;
    case 'O':
        break;
    case 'a': case 'c': case 'm': case 'v':
        type->code = *text++;
        while (*text >= '0' && *text <= '9') type->rank = 10 * type->rank + *text++ - '0';
        type->size = sizeof(any_array) + 2 * type->rank * sizeof(sr_int);
        break;
    case 'w':
        type->code = *text++;
        type->size = 1 << size_logarithm[type->code];
        break;
    default:
        type->code = type->form;
        type->form = 's';
        type->size = 1 << size_logarithm[type->code];
    }
    return text + (*text == ' ');
}

static sr_int field_size(const value_type *type) { return (type->size + 7) & -8; }

static int is_array(const value_type *type) {
    return type->form == 'a' || type->form == 'c' || type->form == 'm' || type->form == 'v';
}

static int is_reference(const value_type *type) {
    return is_array(type) || type->form == '[' || type->form == 'O';
}

typedef struct { sr_int fields, size; } record_layout;

static record_layout measure_record(const char *types) {
    record_layout layout = {0, 0};
    for (value_type type; *types; layout.fields++) {
        types = parse_type(types, &type);
        layout.size += field_size(&type);
    }
    return layout;
}

/* A holder is made before the object that it will own, so that no failure can leak the object. */
static sr_buffer *new_holder(sr_context *cx) {
    sr_buffer *holder = sr_allocate(cx, 0, 0);
    holder->kind = FOREIGN;
    return holder;
}

static void *checked(sr_context *cx, py_object *object) {
    if (!object) abandon_with_python_error(cx);
    return object;
}

/* ---- From Python */

static int has_whole_strides(const py_array *array, int shift) {
    for (int axis = 0; axis < array->rank; axis++)
        if (array->shape[axis] > 1 && array->strides[axis] & ((1 << shift) - 1)) return 0;
    return 1;
}

/* `object` itself if native code can address it as it is, or else a copy. */
static sr_buffer *hold_array(sr_context *cx, const value_type *type, py_object *object) {
    sr_buffer *holder = new_holder(cx);
    py_object *dtype = dtypes[type->code];
    py_array *array = (py_array *)object;
    int needs = NPY_ALIGNED | (type->form == 'c' ? NPY_CONTIGUOUS : 0);
    int is_plain = object->type == PyArray_Type;
    if (type->form == 'm' && is_plain && !(array->flags & NPY_WRITABLE))
        checked(cx, PyErr_Format(PyExc_ValueError, "assignment destination is read-only"));
    if (is_plain && !has_whole_strides(array, size_logarithm[type->code])) needs |= NPY_ENSURE_COPY;
    if (is_plain && array->dtype == dtype && !(needs & NPY_ENSURE_COPY) && (array->flags & needs) == needs) {
        holder->python = new_reference(object);
    } else {
        needs |= NPY_ENSURE_ARRAY | (type->form == 'm' ? NPY_WRITE_BACK : 0);
        holder->python = array = checked(cx, PyArray_FromAny(object, new_reference(dtype), 0, 0, needs, 0));
        if (array->flags & NPY_WRITE_BACK) holder->kind = WRITE_BACK;
    }
    if (array->rank != type->rank)
        checked(cx, PyErr_Format(PyExc_TypeError, "expected an array of %d dimensions, not %d",
                                 type->rank, array->rank));
    return holder;
}

static void import_array(sr_context *cx, const value_type *type, py_object *object, any_array *view) {
    sr_buffer *holder = hold_array(cx, type, object);
    py_array *array = holder->python;
    int shift = size_logarithm[type->code], is_empty = 0;
    sr_int low = 0, high = 1 << shift;
    for (int axis = 0; axis < type->rank; axis++) {
        sr_int reach = (array->shape[axis] - 1) * array->strides[axis];
        *(reach < 0 ? &low : &high) += reach;
        is_empty |= !array->shape[axis];
        view->extents[axis] = array->shape[axis];
        view->extents[type->rank + axis] = array->strides[axis] >> shift;
    }
    holder->data = is_empty ? array->data : array->data + low;
    holder->size = is_empty ? 0 : high - low;
    view->owner = holder;
    view->data = array->data;
}

static void import_scalar(sr_context *cx, const value_type *type, py_object *object, void *field) {
    py_dtype *dtype = (py_dtype *)dtypes[type->code];
    if (type->code == 'd' && object->type == &PyFloat_Type) {
        *(double *)field = ((py_number *)object)->real;
    } else if (object->type == dtype->scalar_type) {
        memcpy(field, &((py_number *)object)->real, type->size);
    } else if (type->code == 'l' && object->type == &PyLong_Type) {
        *(sr_int *)field = PyLong_AsLongLong(object);
        if (*(sr_int *)field == -1 && PyErr_Occurred()) abandon_with_python_error(cx);
    } else if (PyArray_Pack(&dtype->head, field, object)) {
        abandon_with_python_error(cx);
    }
}

static void import_value(sr_context *cx, const value_type *type, py_object *object, void *field);

static sr_list *import_list(sr_context *cx, const char *item_text, py_object *object) {
    value_type item;
    parse_type(item_text, &item);
    sr_buffer *holder = new_holder(cx);
    py_tuple *items = holder->python = checked(cx, PySequence_Tuple(object));
    sr_list *list = sr_list_new(cx, item.size, is_reference(&item), items->length);
    for (; list->length < items->length; list->length++)
        import_value(cx, &item, items_of(items)[list->length], list->items + list->length * item.size);
    sr_release(cx, holder);
    return list;
}

static void import_value(sr_context *cx, const value_type *type, py_object *object, void *field) {
    if (is_array(type)) {
        import_array(cx, type, object, field);
    } else if (type->form == '[') {
        *(sr_list **)field = import_list(cx, type->item, object);
    } else if (type->form == 'O') {
        sr_buffer *holder = *(sr_buffer **)field = new_holder(cx);
        holder->python = new_reference(object);
    } else {
        import_scalar(cx, type, object, field);
    }
}

static void import_record(sr_context *cx, const char *types, py_object *const *objects, sr_int count,
                          char *record) {
    value_type type;
    for (; *types && count; record += field_size(&type), count--) {
        types = parse_type(types, &type);
        import_value(cx, &type, *objects++, record);
    }
    if (*types || count)
        checked(cx, PyErr_Format(PyExc_TypeError, "native code was given too %s values",
                                 count ? "many" : "few"));
}

/* ---- To Python. These return a new reference, or null with an exception set. */

static void free_exported(py_object *capsule) { return_to_pool(PyCapsule_GetPointer(capsule, 0)); }

static py_object *view_memory(const value_type *type, sr_int *shape, sr_int *strides, void *data,
                              int flags) {
    py_object *dtype = new_reference(dtypes[type->code]);
    return PyArray_NewFromDescr(PyArray_Type, dtype, type->rank, shape, strides, data, flags, 0);
}

static py_object *copy_and_drop(py_object *array) {
    py_object *copy = array ? PyArray_NewCopy(array, 0) : 0;
    Py_DecRef(array);
    return copy;
}

static int is_same_array(const value_type *type, any_array *view, py_array *array) {
    if (type->form == 'v' || array->head.type != PyArray_Type) return 0;
    sr_int size = 1 << size_logarithm[type->code], *strides = view->extents + type->rank;
    if (array->data != view->data || array->rank != type->rank || array->dtype != dtypes[type->code])
        return 0;
    for (int axis = 0; axis < type->rank; axis++)
        if (array->shape[axis] != view->extents[axis] ||
            (array->shape[axis] > 1 && array->strides[axis] != strides[axis] * size))
            return 0;
    return 1;
}

static py_object *export_array(const value_type *type, any_array *view) {
    sr_buffer *owner = view->owner;
    sr_int strides[NPY_MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++)
        strides[axis] = view->extents[type->rank + axis] * (1 << size_logarithm[type->code]);
    if (!owner) return copy_and_drop(view_memory(type, view->extents, strides, view->data, 0));
    int flags = NPY_WRITABLE;
    if (owner->kind != PLAIN) {
        py_array *original = owner->python;
        if (is_same_array(type, view, original)) return new_reference(&original->head);
        flags &= original->flags;
    } else if (!owner->python && !(owner->python = PyCapsule_New(owner, 0, free_exported))) {
        return 0;
    }
    py_object *array = view_memory(type, view->extents, strides, view->data, flags);
    if (array && PyArray_SetBaseObject(array, new_reference(owner->python))) {
        Py_DecRef(array);
        return 0;
    }
    return array;
}

static py_object *export_value(value_type *type, void *field);

static py_object *export_list(const char *item_text, sr_list *list) {
    value_type item;
    parse_type(item_text, &item);
    py_object *objects = PyList_New(list->length);
    for (sr_int index = 0; objects && index < list->length; index++) {
        py_object *object = export_value(&item, list->items + index * list->item_size);
        if (!object) {
            Py_DecRef(objects);
            return 0;
        }
        PyList_SetItem(objects, index, object);
    }
    return objects;
}

static py_object *export_value(value_type *type, void *field) {
    if (is_array(type)) return export_array(type, field);
    if (type->form == 's') return PyArray_Scalar(field, dtypes[type->code], 0);
    if (is_reference(type)) {
        sr_buffer *reference = *(sr_buffer **)field;
        if (!reference) return new_reference(&_Py_NoneStruct);
        if (type->form == 'O') return new_reference(reference->python);
        return export_list(type->item, (sr_list *)reference);
    }
    if (type->code == 'd') return PyFloat_FromDouble(*(double *)field);
    if (type->code == 'l') return PyLong_FromLongLong(*(sr_int *)field);
    if (type->code == '?') return PyBool_FromLong(*(unsigned char *)field);
    return PyComplex_FromDoubles(((double *)field)[0], ((double *)field)[1]);
}

/* The earlier item that a branch or a loop has made the same array as this one, if any. */
static py_object *exported_before(const value_type *type, any_array *view, py_object **items, sr_int count) {
    if (!view->owner || view->owner->kind != PLAIN || !view->owner->python) return 0;
    for (sr_int k = 0; k < count; k++)
        if (is_same_array(type, view, (py_array *)items[k])) return new_reference(items[k]);
    return 0;
}

/* Fills consecutive items of a new tuple. */
static void export_record(sr_context *cx, const char *types, char *record, py_object **items) {
    sr_int count = 0;
    for (value_type type; *types; record += field_size(&type), count++) {
        types = parse_type(types, &type);
        py_object *twin = is_array(&type) ? exported_before(&type, (any_array *)record, items, count) : 0;
        items[count] = twin ? twin : checked(cx, export_value(&type, record));
    }
}
