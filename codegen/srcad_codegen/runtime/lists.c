/* Growable lists, and shadow tables built on them. */

static sr_list *new_list(sr_context *cx, sr_int struct_size, sr_int item_size, sr_int owned) {
    sr_list *list = (sr_list *)sr_allocate_zeros(cx, 1, struct_size - HEADER);
    list->head.kind = LIST;
    list->items = list->head.data; /* never null, even when empty */
    list->item_size = item_size;
    list->owned = owned;
    return list;
}

sr_list *sr_list_new(sr_context *cx, sr_int item_size, sr_int owned, sr_int capacity) {
    sr_list *list = new_list(cx, sizeof *list, item_size, owned);
    sr_list_reserve(cx, list, capacity);
    return list;
}

void sr_list_reserve(sr_context *cx, sr_list *list, sr_int capacity) {
    if (capacity <= list->capacity) return;
    if (capacity < 2 * list->capacity) capacity = 2 * list->capacity;
    if (capacity < 8) capacity = 8;
    sr_buffer *storage = sr_allocate(cx, capacity, list->item_size);
    memcpy(storage->data, list->items, list->length * list->item_size);
    sr_release(cx, list->storage);
    list->storage = storage;
    list->items = storage->data;
    list->capacity = capacity;
}

void sr_list_resize(sr_context *cx, sr_list *list, sr_int length) {
    sr_list_reserve(cx, list, length);
    release_items(cx, list, length);
    if (length > list->length) {
        sr_int added = length - list->length;
        memset(list->items + list->length * list->item_size, 0, added * list->item_size);
    }
    list->length = length;
}

typedef struct { void *key, *twin; } table_slot;

/* Open addressing in a list whose length is a power of two. */
struct sr_table {
    sr_list slots;
    sr_int used;
};

sr_table *sr_table_new(sr_context *cx) {
    sr_table *table = (sr_table *)new_list(cx, sizeof *table, sizeof(table_slot), 2);
    table->slots.head.kind = TABLE;
    sr_list_resize(cx, &table->slots, 16);
    return table;
}

static table_slot *probe(table_slot *slots, sr_int length, void *key) {
    size_t index = (size_t)key * 0x9e3779b97f4a7c15ULL >> 32;
    for (;; index++) {
        table_slot *slot = &slots[index & (length - 1)];
        if (slot->key == key || !slot->key) return slot;
    }
}

static void grow_table(sr_context *cx, sr_list *slots) {
    sr_int length = 4 * slots->length;
    sr_buffer *storage = sr_allocate_zeros(cx, length, sizeof(table_slot));
    for (sr_int index = 0; index < slots->length; index++) {
        table_slot slot = SR_ITEM(table_slot, slots, index);
        if (slot.key) *probe((table_slot *)storage->data, length, slot.key) = slot;
    }
    sr_release(cx, slots->storage);
    slots->storage = storage;
    slots->items = storage->data;
    slots->length = slots->capacity = length;
}

static table_slot *find_slot(sr_context *cx, sr_table *table, void *key) {
    if (2 * table->used >= table->slots.length) grow_table(cx, &table->slots);
    table_slot *slot = probe((table_slot *)table->slots.items, table->slots.length, key);
    if (!slot->key) {
        sr_retain(key);
        slot->key = key;
        table->used++;
    }
    return slot;
}

sr_buffer *sr_shadow(sr_context *cx, sr_table *table, sr_buffer *owner) {
    table_slot *slot = find_slot(cx, table, owner);
    if (!slot->twin) slot->twin = sr_allocate_zeros(cx, owner->size, 1);
    return slot->twin;
}

sr_list *sr_shadow_list(sr_context *cx, sr_table *table, sr_list *list) {
    table_slot *slot = find_slot(cx, table, list);
    if (!slot->twin) {
        slot->twin = sr_list_new(cx, list->item_size, list->owned, list->length);
        sr_list_resize(cx, slot->twin, list->length);
    }
    return slot->twin;
}
