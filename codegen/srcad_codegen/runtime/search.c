/* `np.searchsorted` for doubles. Values go in groups, whose steps overlap and never branch. */

enum { GROUP = 8, RETRY = 16, VALUE_WORK = 12, ENTRIES_PER_VALUE = 32 };

typedef struct {
    sr_plane places, table, values;
    int is_right;
} search;

/* Whether an entry of the table lies before the place of a value. NaN is the greatest number. */
SR_INLINE int is_before(double entry, double value, const int is_right) {
    return is_right ? (entry <= value) | (value != value) : (entry == entry) & !(entry >= value);
}

SR_INLINE void bisect(sr_int *places, const double *values, sr_plane table, const int is_right) {
    const double *entries = table.at.data;
    for (int k = 0; k < GROUP; k++) places[k] = 0;
    for (sr_int left = table.columns; left; left /= 2) {
        sr_int step = (left + 1) / 2;
        _Pragma("GCC unroll 8") for (int k = 0; k < GROUP; k++) {
            double entry = entries[(places[k] + step - 1) * table.at.column];
            places[k] += step & -(sr_int)is_before(entry, values[k], is_right);
        }
    }
}

/* In an even table, a place is one multiplication away. Gives whether all of them were. */
SR_INLINE int guess(sr_int *places, const double *values, sr_plane table, const int is_right) {
    const double *entries = table.at.data;
    sr_int last = table.columns - 1, stride = table.at.column;
    double density = last / (entries[last * stride] - *entries), highest = last - 1;
    int are_right = 1;
    for (int k = 0; k < GROUP; k++) {
        double position = (values[k] - *entries) * density;
        position = position > 0 ? position : 0;
        sr_int cell = position < highest ? position : highest;
        int is_past_start = is_before(entries[cell * stride], values[k], is_right);
        int is_past_end = is_before(entries[(cell + 1) * stride], values[k], is_right);
        places[k] = cell + is_past_start + is_past_end;
        are_right &= (is_past_start | (cell == 0)) & (!is_past_end | (cell + 1 == last));
    }
    return are_right;
}

SR_INLINE void search_on_side(const search *s, sr_int begin, sr_int end, const int is_right) {
    const double *from = s->values.at.data;
    sr_int *to = s->places.at.data, places[GROUP];
    sr_int wait = s->table.columns > GROUP ? 0 : end; /* groups until the next guess */
    for (sr_int first = begin; first < end; first += GROUP) {
        double values[GROUP];
        for (int k = 0; k < GROUP; k++)
            values[k] = from[(first + k < end ? first + k : first) * s->values.at.column];
        if (wait || !guess(places, values, s->table, is_right)) {
            wait = wait ? wait - 1 : RETRY;
            bisect(places, values, s->table, is_right);
        }
        for (int k = 0; k < GROUP && first + k < end; k++) to[(first + k) * s->places.at.column] = places[k];
    }
}

static void search_part(sr_context *cx, void *shared, sr_int begin, sr_int end, sr_int chunk) {
    search s = *(search *)shared;
    if (s.is_right) search_on_side(&s, begin, end, 1);
    else search_on_side(&s, begin, end, 0);
}

/* NumPy's own steps, in which each search starts from the last. Only an unsorted table shows them. */
static void search_in_turn(const search *s) {
    const double *entries = s->table.at.data, *values = s->values.at.data;
    sr_int low = 0, high = s->table.columns;
    double last = *values;
    for (sr_int k = 0; k < s->values.columns; k++) {
        double value = values[k * s->values.at.column];
        if (is_before(last, value, s->is_right)) high = s->table.columns;
        else low = 0, high += high < s->table.columns;
        while (low < high) {
            sr_int middle = (low + high) / 2;
            if (is_before(entries[middle * s->table.at.column], value, s->is_right)) low = middle + 1;
            else high = middle;
        }
        ((sr_int *)s->places.at.data)[k * s->places.at.column] = low;
        last = value;
    }
}

static int is_sorted(sr_plane table) {
    const double *entry = table.at.data;
    for (sr_int k = 1; k < table.columns; k++, entry += table.at.column)
        if (!(*entry <= entry[table.at.column])) return 0;
    return 1;
}

sr_int sr_numpy_search(sr_context *cx, const sr_plane *p, int unused, int is_right) {
    search s = {p[0], p[1], p[2], is_right};
    if (!p->columns) return 0;
    if (s.table.columns > ENTRIES_PER_VALUE * p->columns || !is_sorted(s.table)) search_in_turn(&s);
    else sr_parallel(cx, search_part, &s, p->columns, sr_chunks(cx, p->columns, VALUE_WORK));
    return 0;
}
