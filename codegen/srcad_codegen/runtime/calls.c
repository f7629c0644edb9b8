/* Calls from Python into a program, and from a program back into Python. */

/* What a bound program's function carries: a tuple of these. */
enum { BOUND_LAYOUT, BOUND_CALLBACKS, BOUND_EXPLAIN };

typedef struct {
    const sr_program *program;
    record_layout inputs, outputs;
} program_layout;

static sr_context *idle_contexts; /* guarded by the GIL */

/* ---- Callbacks */

/* The owner, among the arguments, of the allocation that holds all of `result`'s memory. */
static sr_buffer *enclosing_owner(const char *types, char *record, sr_buffer *result) {
    for (value_type type; *types; record += field_size(&type)) {
        types = parse_type(types, &type);
        sr_buffer *owner = is_array(&type) ? ((any_array *)record)->owner : 0;
        if (owner && owner->data <= result->data && result->size &&
            result->data + result->size <= owner->data + owner->size)
            return owner;
    }
    return 0;
}

/* A view of an argument must have that argument's owner, or the two would get separate shadows. */
static void reunite_views(sr_context *cx, const char *argument_types, void *arguments,
                          const char *types, char *results) {
    for (value_type type; *types; results += field_size(&type)) {
        types = parse_type(types, &type);
        any_array *view = (any_array *)results;
        sr_buffer *owner = is_array(&type) ? enclosing_owner(argument_types, arguments, view->owner) : 0;
        if (!owner) continue;
        sr_retain(owner);
        sr_release(cx, view->owner);
        view->owner = owner;
    }
}

void sr_call(sr_context *cx, int site, int callback, const char *argument_types, void *arguments,
             const char *result_types, void *results) {
    hold_gil(cx);
    release_orphans(cx);
    cx->site = site;
    sr_buffer *sent = new_holder(cx), *returned = new_holder(cx);
    py_tuple *tuple = sent->python = checked(cx, PyTuple_New(measure_record(argument_types).fields));
    export_record(cx, argument_types, arguments, items_of(tuple));
    py_object *function = items_of((py_tuple *)cx->callbacks)[callback];
    tuple = returned->python = checked(cx, PyObject_Call(function, sent->python, 0));
    if (*result_types) {
        if (tuple->head.type != &PyTuple_Type)
            checked(cx, PyErr_Format(PyExc_TypeError, "a callback must return a tuple"));
        import_record(cx, result_types, items_of(tuple), tuple->length, results);
        reunite_views(cx, argument_types, arguments, result_types, results);
    }
    sr_release(cx, sent);
    sr_release(cx, returned);
    release_orphans(cx);
}

/* ---- Calls */

static void close_context(sr_context *cx) {
    discard_since(cx, &cx->live);
    release_orphans(cx);
    cx->next_idle = idle_contexts;
    idle_contexts = cx;
}

RARE static py_object *take_exception(void) {
    py_object *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (!type) return new_reference(&_Py_NoneStruct);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    Py_DecRef(type);
    Py_DecRef(traceback);
    return error;
}

RARE static void raise_failure(sr_context *cx, py_object *explain) {
    hold_gil(cx);
    failure reason = cx->failure;
    if (reason.kind == PYTHON_ERROR && !PyErr_ExceptionMatches(PyExc_Exception))
        reason.kind = INTERRUPTED;
    py_object *cause = take_exception();
    close_context(cx);
    if (reason.kind == OUT_OF_MEMORY) {
        empty_pool();
        PyErr_Format(PyExc_MemoryError,
                     "out of memory while allocating %lld bytes. If a loop saves too much for the "
                     "reverse sweep, write it as `for t in srcad.checkpointed(range(steps))`.",
                     reason.numbers[0]);
        Py_DecRef(cause);
        cause = take_exception();
        reason.site = cx->room_site;
    }
    sr_int *numbers = reason.numbers;
    py_object *error = reason.kind == INTERRUPTED
        ? new_reference(cause)
        : PyObject_CallFunction(explain, "i(LLL)O", reason.site, numbers[0], numbers[1], numbers[2], cause);
    if (error) PyErr_SetObject(error->type, error);
    Py_DecRef(error);
    Py_DecRef(cause);
}

static py_object *run_program(sr_context *cx, const program_layout *layout, py_object *const *inputs,
                              sr_int count) {
    const sr_program *program = layout->program;
    char *input_record = sr_allocate(cx, layout->inputs.size, 1)->data;
    char *output_record = sr_allocate_zeros(cx, layout->outputs.size, 1)->data;
    cx->site = BOUNDARY_SITE;
    import_record(cx, program->inputs, inputs, count, input_record);
    program->run(cx, input_record, output_record);
    hold_gil(cx);
    cx->site = BOUNDARY_SITE;
    sr_buffer *holder = new_holder(cx);
    py_tuple *results = holder->python = checked(cx, PyTuple_New(layout->outputs.fields));
    export_record(cx, program->outputs, output_record, items_of(results));
    return new_reference(&results->head);
}

/* The tuple of a bound program's results, or null with an exception set. */
static py_object *invoke(py_tuple *bound, py_object *const *inputs, sr_int count) {
    sr_context *const cx = idle_contexts ? idle_contexts : new_context();
    if (!cx) return PyErr_Format(PyExc_MemoryError, "out of memory");
    idle_contexts = cx->next_idle;
    jmp_buf escape;
    cx->escape = &escape;
    cx->budget = PAUSE_WORK;
    cx->room_site = BOUNDARY_SITE;
    cx->in_body = cx->is_spread = 0;
    cx->callbacks = items_of(bound)[BOUND_CALLBACKS];
    if (_setjmp(escape)) {
        raise_failure(cx, items_of(bound)[BOUND_EXPLAIN]);
        return 0;
    }
    program_layout *layout = PyCapsule_GetPointer(items_of(bound)[BOUND_LAYOUT], 0);
    py_object *results = run_program(cx, layout, inputs, count);
    close_context(cx);
    return results;
}

static void free_capsule(py_object *capsule) { free(PyCapsule_GetPointer(capsule, 0)); }

/* A Python function `(*inputs) -> outputs`. `callbacks` is a tuple. */
RARE SR_EXPORT py_object *sr_bind(const sr_program *program, py_object *callbacks, py_object *explain) {
    static py_method method = {"program", invoke, METH_FASTCALL, 0};
    program_layout *layout = malloc(sizeof *layout);
    if (!layout) return PyErr_Format(PyExc_MemoryError, "out of memory");
    *layout = (program_layout){program, measure_record(program->inputs), measure_record(program->outputs)};
    py_object *bound = Py_BuildValue("NOO", PyCapsule_New(layout, 0, free_capsule), callbacks, explain);
    py_object *function = bound ? PyCFunction_NewEx(&method, bound, 0) : 0;
    Py_DecRef(bound);
    return function;
}

/* Called with the GIL before anything else; a second call changes nothing. */
RARE SR_EXPORT void sr_start(py_object *numpy_capsule, sr_int items_offset, int threads, sr_int memory_limit) {
    if (numpy_api) return;
    tuple_items_offset = items_offset;
    start_boundary(numpy_capsule);
    start_memory(memory_limit);
    start_threads(threads);
}

/* The bytes that the runtime has taken from the system, and how many of them lie in the pool. */
SR_EXPORT sr_int sr_mapped_bytes(void) { return pool.mapped_bytes; }
SR_EXPORT sr_int sr_pooled_bytes(void) { return pool.spare_bytes; }
