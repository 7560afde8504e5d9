/* Loads, stores and atomics, with the checks of bounds, alignment and races in the LDS. */
#include "sim_amd/wave.h"

static const char *verb(const Wave *w) {
    return w->step->action == DO_LOAD ? "load" : w->step->action == DO_STORE ? "store" : "atomic";
}

static uint64_t distance(const SimBuffer *b, uint64_t address) {
    return address < b->begin ? b->begin - address : address >= b->end ? address - b->end + 1 : 0;
}

static bool allows(const SimBuffer *b, uint64_t address, uint64_t bytes, bool writes) {
    return address >= b->begin && address <= b->end && bytes <= b->end - address && (b->writable || !writes);
}

static uint8_t *in_global(const Wave *w, int lane, uint64_t address, uint64_t bytes) {
    Group *g = w->group;
    bool writes = w->step->action != DO_LOAD;
    const SimBuffer *nearest = g->last_buffer;
    for (int i = 0; !allows(g->last_buffer, address, bytes, writes); i++) {
        if (i < g->buffers.count) {
            g->last_buffer = &g->buffers.at[i];
            nearest = distance(g->last_buffer, address) < distance(nearest, address) ? g->last_buffer : nearest;
            continue;
        }
        if (allows(nearest, address, bytes, false))
            wave_fault(w, lane, "a %s writes to '%s', which is read-only", verb(w), nearest->name);
        wave_fault(w, lane, "out of bounds: a %s of %d bytes at offset %lld of '%s', which has %llu bytes", verb(w),
                   (int)bytes, (long long)(address - nearest->begin), nearest->name,
                   (unsigned long long)(nearest->end - nearest->begin));
    }
    return (uint8_t *)(uintptr_t)address;
}

static _Noreturn void race(const Wave *w, int lane, uint64_t offset, const char *what, uint32_t waves, const Loc *loc) {
    wave_fault(w, lane, "a race in the LDS: a %s at offset %d, which wave %d %s (line %d) with no barrier in between",
               verb(w), (int)offset, __builtin_ctz(waves), what, loc ? loc->line : 0);
}

/* Waves may store the same value to one place. `stored` is NULL for a load or an atomic. */
static void check_races(const Wave *w, int lane, uint64_t offset, uint64_t bytes, const uint8_t *stored) {
    const Group *g = w->group;
    uint32_t own = 1U << w->index, now = g->interval;
    bool is_atomic = w->step->access.is_atomic;
    for (uint64_t i = 0; i < bytes; i++) {
        Touch *t = &g->touches[offset + i];
        bool is_written = t->written == now, repeats = stored && is_written && stored[i] == g->lds[offset + i];
        bool is_ordered = is_atomic && t->was_atomic;
        if (is_written && !repeats && !is_ordered && (stored ? t->writers & ~own : !(t->writers & own)))
            race(w, lane, offset + i, "wrote", t->writers & ~own, t->write_loc);
        if (w->step->action == DO_LOAD) {
            t->readers = own | (t->read == now ? t->readers : 0);
            t->read = now;
            t->read_loc = w->step->loc;
            continue;
        }
        if (t->read == now && t->readers & ~own && !repeats)
            race(w, lane, offset + i, "read", t->readers & ~own, t->read_loc);
        t->writers = is_atomic ? (is_written ? t->writers : own) : own | (repeats ? t->writers : 0);
        t->written = now;
        t->was_atomic = is_atomic;
        t->write_loc = w->step->loc;
    }
}

/* An access through a descriptor that starts past the extent does nothing, and gives NULL here. */
static uint8_t *in_buffer(const Wave *w, int lane, uint64_t bytes) {
    int first = __builtin_ctzll(w->active);
    const uint64_t *base = wave_input(w, 0), *extent = wave_input(w, 1), *shift = wave_input(w, 3);
    uint64_t offset = wave_input(w, 2)[lane];
    if (base[lane] != base[first] || extent[lane] != extent[first] || shift[lane] != shift[first])
        wave_fault(w, lane, "the lanes of a wave differ in a buffer's descriptor or scalar offset");
    if (offset >= extent[lane])
        return NULL;
    if (offset + shift[lane] + bytes > extent[lane])
        wave_fault(w, lane, "a %s crosses the end of its buffer descriptor, where GPUs differ", verb(w));
    return in_global(w, lane, base[lane] + offset + shift[lane], bytes);
}

static uint8_t *reach(const Wave *w, int lane, uint64_t bytes, const uint8_t *stored) {
    const Group *g = w->group;
    int space = w->step->variant;
    if (space == BUFFER_SPACE)
        return in_buffer(w, lane, bytes);
    uint64_t address = wave_input(w, 0)[lane];
    uint64_t size = (uint64_t)(space == LDS_SPACE ? g->launch->shared_bytes : g->program->private_bytes);
    bool is_global = space != LDS_SPACE && space != PRIVATE_SPACE;
    uint8_t *global = is_global ? in_global(w, lane, address, bytes) : NULL;
    if (address & (uint64_t)(w->step->access.alignment - 1))
        wave_fault(w, lane, "misaligned: a %s at %#llx, which is no multiple of %d", verb(w),
                   (unsigned long long)address, w->step->access.alignment);
    if (is_global)
        return global;
    if (address + bytes > size)
        wave_fault(w, lane, "out of bounds: a %s of %d bytes at offset %d of %s, which has %d bytes", verb(w),
                   (int)bytes, (int)address, space == LDS_SPACE ? "the LDS" : "private memory", (int)size);
    if (space == PRIVATE_SPACE)
        return w->private_memory + (uint64_t)lane * size + address;
    check_races(w, lane, address, bytes, stored);
    return g->lds + address;
}

static uint64_t read_element(const uint8_t *from, size_t bytes) {
    uint64_t value = 0;
    for (size_t i = 0; i < bytes; i++)
        value |= (uint64_t)from[i] << 8 * i;
    return value;
}

static uint64_t update_real(const Wave *w, int lane, uint64_t old, uint64_t given) {
    double values[2];
    reals_decode(w->step->from, 2, (uint64_t[]){old, given}, values);
    switch (w->step->access.update) {
    case LLVMAtomicRMWBinOpFAdd: values[0] += values[1]; break;
    case LLVMAtomicRMWBinOpFMin: values[0] = fmin(values[0], values[1]); break;
    case LLVMAtomicRMWBinOpFMax: values[0] = fmax(values[0], values[1]); break;
    default: wave_fault(w, lane, "the simulator has no model of this atomic");
    }
    reals_encode(w->step->to, 1, values, &old);
    return old;
}

static uint64_t update(const Wave *w, int lane, uint64_t old, uint64_t given) {
    bool is_less = as_signed(old, w->step->bits) < as_signed(given, w->step->bits);
    switch (w->step->access.update) {
    case LLVMAtomicRMWBinOpXchg: return given;
    case LLVMAtomicRMWBinOpAdd: return old + given;
    case LLVMAtomicRMWBinOpSub: return old - given;
    case LLVMAtomicRMWBinOpAnd: return old & given;
    case LLVMAtomicRMWBinOpOr: return old | given;
    case LLVMAtomicRMWBinOpXor: return old ^ given;
    case LLVMAtomicRMWBinOpMin: return is_less ? old : given;
    case LLVMAtomicRMWBinOpMax: return is_less ? given : old;
    case LLVMAtomicRMWBinOpUMin: return MIN(old, given);
    case LLVMAtomicRMWBinOpUMax: return MAX(old, given);
    default: return update_real(w, lane, old, given);
    }
}

static int first_datum(const Wave *w) {
    return w->step->variant == BUFFER_SPACE ? 4 : 1;
}

static void store(const Wave *w, int lane, size_t bytes) {
    int first = first_datum(w);
    size_t count = (size_t)(w->step->input_count - first);
    uint8_t data[count * bytes + sizeof(uint64_t)];
    for (size_t i = 0; i < count; i++)
        memcpy(data + i * bytes, &wave_input(w, first + (int)i)[lane], sizeof(uint64_t));
    uint8_t *place = reach(w, lane, count * bytes, data);
    if (place)
        memcpy(place, data, count * bytes);
}

static void load_or_update(const Wave *w, int lane, size_t bytes) {
    Action action = w->step->action;
    int count = action == DO_COMPARE_AND_SWAP ? 1 : w->step->output_count;
    uint8_t *place = reach(w, lane, (size_t)count * bytes, NULL);
    for (int i = 0; i < count; i++) {
        uint64_t old = wave_output(w, i)[lane] = place ? read_element(place + (size_t)i * bytes, bytes) : 0, next;
        if (action == DO_LOAD || !place)
            continue;
        if (action == DO_ATOMIC)
            next = update(w, lane, old, wave_input(w, first_datum(w) + i)[lane]);
        else
            next = (wave_output(w, 1)[lane] = old == wave_input(w, 1)[lane]) ? wave_input(w, 2)[lane] : old;
        memcpy(place + (size_t)i * bytes, &next, bytes);
    }
}

void wave_memory(Wave *w) {
    ACTIVE_LANES (w)
        (w->step->action == DO_STORE ? store : load_or_update)(w, (int)l, (size_t)w->step->bits / 8);
}
