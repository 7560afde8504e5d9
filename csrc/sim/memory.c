/* Addresses in every state space, and ld, st, atom and red. */
#include "sim/floats.h"

typedef struct Target {
    uint8_t *bytes;
    SharedPlace shared; /* no block: another space */
} Target;

static void check_alignment(Warp *w, uint32_t lane, uint64_t address, uint32_t alignment, const char *space) {
    if (address & (alignment - 1))
        sim_fault(w, lane, "misaligned access to %s: address 0x%llx is not a multiple of %u", space,
                  (unsigned long long)address, alignment);
}

SharedPlace sim_shared_place(Warp *w, uint32_t lane, Space space, uint64_t address, uint32_t bytes,
                             uint32_t alignment) {
    if (space == SPACE_GENERIC && address >> 32 != GENERIC_WINDOW >> 32)
        sim_fault(w, lane, "address 0x%llx is not in shared memory", (unsigned long long)address);
    uint32_t peer = (uint32_t)address >> PEER_SHIFT, at = (uint32_t)(address & low_bits(PEER_SHIFT));
    if (peer > (uint32_t)w->run->cluster_blocks || at < SHARED_BASE || (uint64_t)at + bytes > w->run->shared_end)
        sim_fault(w, lane, "out-of-bounds access to shared memory: %u bytes at offset %d of %u", bytes,
                  (int32_t)((uint32_t)address - SHARED_BASE), w->run->shared_end - SHARED_BASE);
    check_alignment(w, lane, at, alignment, "shared memory");
    Block *b = peer ? &w->cluster->blocks[peer - 1] : w->block;
    if (b != w->block) {
        if (space == SPACE_SHARED)
            sim_fault(w, lane, "another block's shared memory is accessed without .shared::cluster");
        if (!b->live_warps)
            sim_fault(w, lane, "the peer of rank %d has exited while this block still needs its shared memory",
                      b->rank);
    }
    return (SharedPlace){b, at};
}

static bool covers(const SimBuffer *b, uint64_t address, uint64_t bytes) {
    return address >= b->begin && address <= b->end && bytes <= b->end - address;
}

static const SimBuffer *find_buffer(Warp *w, uint32_t lane, uint64_t address, uint64_t bytes, bool write) {
    const SimLaunch *launch = w->run->launch;
    const SimBuffer *nearest = NULL;
    uint64_t least = UINT64_MAX;
    for (const SimBuffer *b = launch->buffers; b < launch->buffers + launch->buffer_count; b++) {
        bool inside = covers(b, address, bytes);
        if (inside && (b->writable || !write))
            return b;
        uint64_t distance = inside               ? 0
                            : address < b->begin ? b->begin - address
                            : address >= b->end  ? address - b->end + 1
                                                 : 1;
        if (distance < least) {
            least = distance;
            nearest = b;
        }
    }
    const char *access = write ? "write" : "read";
    if (!least)
        sim_fault(w, lane, "write to `%s`, which is read-only, at byte %llu", nearest->name,
                  (unsigned long long)(address - nearest->begin));
    if (least > UINT64_C(1) << 36)
        sim_fault(w, lane, "out-of-bounds %s of %llu bytes at address 0x%llx, which is near no argument", access,
                  (unsigned long long)bytes, (unsigned long long)address);
    sim_fault(w, lane, "out-of-bounds %s of %llu bytes at byte %lld of `%s`, which has %llu bytes", access,
              (unsigned long long)bytes, (long long)(address - nearest->begin), nearest->name,
              (unsigned long long)(nearest->end - nearest->begin));
}

/* Local memory, parameters and module variables. */
static uint8_t *private_memory(Warp *w, uint32_t lane, uint32_t address, uint64_t bytes, uint32_t alignment,
                               bool write) {
    const Run *run = w->run;
    uint32_t at = address % SPACE_BYTES, base = address - at;
    const char *space = base == LOCAL_BASE   ? "local memory"
                        : base == PARAM_BASE ? "the parameters"
                                             : "the module's variables";
    uint64_t size = base == LOCAL_BASE   ? run->program->local_bytes
                    : base == PARAM_BASE ? run->program->param_bytes
                    : base == DATA_BASE  ? run->program->data.length
                                         : 0;
    if (at + bytes > size || (write && base == PARAM_BASE))
        sim_fault(w, lane, "out-of-bounds %s of %s at address 0x%x", write ? "write" : "read", space, address);
    check_alignment(w, lane, at, alignment, space);
    return (base == LOCAL_BASE   ? w->local + lane * local_stride(run->program)
            : base == PARAM_BASE ? run->params
                                 : run->data) +
           at;
}

Step sim_wait_for_grid(Warp *w, const Instr *in, uint32_t mask) {
    (void)in, (void)mask;
    w->grid_wait_time = w->grid_wait_time ? w->grid_wait_time : w->time;
    w->early = false;
    return STEP_NEXT;
}

static void check_grid_wait(Warp *w, uint32_t lane) {
    for (const Warp *other = w->cluster->warps; other < w->cluster->warps + w->run->cluster_warps; other++)
        w->early &= !other->grid_wait_time || other->grid_wait_time > w->clock[other->id];
    if (w->early)
        sim_fault(w, lane,
                  "global memory is accessed before griddepcontrol.wait, while the kernel ahead may be running");
}

INLINE uint8_t *global_memory(Warp *w, uint32_t lane, uint64_t address, uint64_t bytes, uint32_t alignment,
                              bool write) {
    const SimBuffer **recent = &w->run->recent[write];
    if (!covers(*recent, address, bytes)) {
        if (address >> 32 == GENERIC_WINDOW >> 32 && (uint32_t)address >= DATA_BASE)
            return private_memory(w, lane, (uint32_t)address, bytes, alignment, write);
        *recent = find_buffer(w, lane, address, bytes, write);
    }
    if (w->early)
        check_grid_wait(w, lane);
    if (address & (alignment - 1))
        check_alignment(w, lane, address, alignment,
                        tp_format(w->run->s, "`%s` at byte %llu", (*recent)->name,
                                  (unsigned long long)(address - (*recent)->begin)));
    return (uint8_t *)(uintptr_t)address;
}

uint8_t *sim_global(Warp *w, uint32_t lane, uint64_t address, uint64_t bytes, uint32_t alignment, bool write) {
    return global_memory(w, lane, address, bytes, alignment, write);
}

INLINE Target locate(Warp *w, uint32_t lane, Space space, uint64_t address, uint32_t bytes, bool write) {
    if (space == SPACE_GENERIC)
        space = address >> 32 != GENERIC_WINDOW >> 32 ? SPACE_GLOBAL
                : (uint32_t)address < LOCAL_BASE      ? SPACE_CLUSTER
                                                      : SPACE_LOCAL;
    if (space == SPACE_GLOBAL)
        return (Target){.bytes = global_memory(w, lane, address, bytes, bytes, write)};
    if (space != SPACE_SHARED && space != SPACE_CLUSTER)
        return (Target){.bytes = private_memory(w, lane, (uint32_t)address, bytes, bytes, write)};
    SharedPlace at = sim_shared_place(w, lane, space, address, bytes, bytes);
    if (at.block != w->block)
        at.block->visits[w->id] = stamp_now(w, lane, ACCESS_READ);
    return (Target){at.block->shared + at.address, at};
}

void sim_read(Warp *w, uint32_t lane, Space space, uint64_t address, void *data, uint32_t bytes) {
    Target t = locate(w, lane, space, address, bytes, false);
    if (t.shared.block)
        sim_note_read(w, stamp_now(w, lane, ACCESS_READ), t.shared, bytes);
    memcpy(data, t.bytes, bytes);
}

void sim_write(Warp *w, uint32_t lane, Space space, uint64_t address, const void *data, uint32_t bytes) {
    Target t = locate(w, lane, space, address, bytes, true);
    if (t.shared.block)
        sim_note_write(w, stamp_now(w, lane, ACCESS_WRITE), t.shared, data, bytes);
    else
        memcpy(t.bytes, data, bytes);
}

INLINE uint64_t read_element(const uint8_t *at, int bytes) {
    switch (bytes) {
    case 1: return *at;
    case 2: return *(const uint16_t *)at;
    case 4: return *(const uint32_t *)at;
    default: return *(const uint64_t *)at;
    }
}

INLINE void write_element(uint8_t *at, int bytes, uint64_t value) {
    switch (bytes) {
    case 1: *at = (uint8_t)value; break;
    case 2: *(uint16_t *)at = (uint16_t)value; break;
    case 4: *(uint32_t *)at = (uint32_t)value; break;
    default: *(uint64_t *)at = value;
    }
}

void sim_pack_lane(const Warp *w, const Operand *values, uint32_t lane, int element_bytes, uint8_t *data) {
    for (int i = 0; i < values->count; i++, data += element_bytes)
        write_element(data, element_bytes, lane_get(w, values->list[i], lane));
}

/* If the bytes lie only partly in tensors, copies them with ones for the rest, which read as NaN or -1. */
static bool read_overhanging(const Warp *w, uint64_t address, uint32_t bytes, uint8_t *copy) {
    const SimLaunch *launch = w->run->launch;
    bool touches = false;
    if (address % bytes || covers(w->run->recent[false], address, bytes))
        return false;
    memset(copy, UINT8_MAX, bytes);
    for (const SimBuffer *b = launch->buffers; b < launch->buffers + launch->buffer_count; b++) {
        uint64_t begin = MAX(address, b->begin), end = MIN(address + bytes, b->end);
        if (covers(b, address, bytes))
            return false;
        if (begin < end)
            memcpy(copy + (begin - address), (const void *)(uintptr_t)begin, end - begin);
        touches |= begin < end;
    }
    return touches;
}

Step sim_load(Warp *w, const Instr *in, uint32_t mask) {
    int bits = ptx_bits(in->type[0]), size = bits / 8;
    uint32_t bytes = (uint32_t)size * in->vector;
    bool is_signed = ptx_is_signed(in->type[0]);
    const uint8_t *from[LANES];
    uint64_t values[LANES], seen = 0;
    uint8_t copies[LANES][16];
    bool overhangs = in->flags & MAY_OVERHANG && in->space[0] == SPACE_GLOBAL && bytes <= sizeof *copies;
    EACH_ACTIVE (l, mask) {
        uint64_t address = lane_address(w, &in->arg[1], l);
        Target t = overhangs && read_overhanging(w, address, bytes, copies[l])
                       ? (Target){.bytes = copies[l]}
                       : locate(w, l, in->space[0], address, bytes, false);
        if (t.shared.block)
            sim_note_read(w, stamp_now(w, l, ACCESS_READ), t.shared, bytes);
        from[l] = t.bytes;
    }
    for (int i = 0; i < in->vector; i++) {
        EACH_ACTIVE (l, mask)
            values[l] = extend(read_element(from[l] + (ptrdiff_t)i * size, size), bits, is_signed);
        sim_put(w, in->arg[0].list[i], values, mask);
        if (in->flags & HAS_POLL)
            EACH_ACTIVE (l, mask)
                seen = (seen * 31 + (uintptr_t)from[l]) * 1000003 + values[l];
    }
    return in->flags & HAS_POLL ? sim_polled(w, seen) : STEP_NEXT;
}

Step sim_store(Warp *w, const Instr *in, uint32_t mask) {
    int size = ptx_bits(in->type[0]) / 8;
    uint32_t bytes = (uint32_t)size * in->vector;
    EACH_ACTIVE (l, mask) {
        _Alignas(8) uint8_t data[32];
        Target t = locate(w, l, in->space[0], lane_address(w, &in->arg[0], l), bytes, true);
        sim_pack_lane(w, &in->arg[1], l, size, t.shared.block ? data : t.bytes);
        if (t.shared.block)
            sim_note_write(w, stamp_now(w, l, ACCESS_WRITE), t.shared, data, bytes);
    }
    return STEP_NEXT;
}

static uint64_t combine_floats(Mode mode, PtxType type, uint64_t old, uint64_t value, bool flush) {
    double a = float_decode(flush ? float_flush(old, type) : old, type),
           b = float_decode(flush ? float_flush(value, type) : value, type);
    double result = mode == MODE_add                                                      ? a + b
                    : isnan(a)                                                            ? b
                    : isnan(b) || (a < b || (a == b && signbit(a))) == (mode == MODE_min) ? a
                                                                                          : b;
    uint64_t bits = float_encode(result, type, ROUND_NEAREST, false);
    return flush ? float_flush(bits, type) : bits;
}

uint64_t sim_combine(Mode mode, PtxType type, uint64_t old, uint64_t value, bool flush) {
    PtxType element = ptx_element(type);
    int bits = ptx_bits(element);
    if (ptx_is_float(type) && mode != MODE_exch) {
        uint64_t result = 0;
        for (int at = 0; at < ptx_bits(type); at += bits)
            result |= combine_floats(mode, element, old >> at & low_bits(bits), value >> at & low_bits(bits), flush)
                      << at;
        return result;
    }
    old = extend(old, bits, ptx_is_signed(type));
    value = extend(value, bits, ptx_is_signed(type));
    bool less = ptx_is_signed(type) ? (int64_t)old < (int64_t)value : old < value;
    switch (mode) {
    case MODE_and: return old & value;
    case MODE_or: return old | value;
    case MODE_xor: return old ^ value;
    case MODE_add: return old + value;
    case MODE_min: return less ? old : value;
    case MODE_max: return less ? value : old;
    case MODE_inc: return less ? old + 1 : 0;
    case MODE_dec: return !old || old > value ? value : old - 1;
    default: return value;
    }
}

Step sim_atomic(Warp *w, const Instr *in, uint32_t mask) {
    const Operand *address = &in->arg[in->op == I_ATOM], *values = address + 1;
    int size = ptx_bits(in->type[0]) / 8;
    uint32_t bytes = (uint32_t)size * in->vector;
    uint64_t seen = 0;
    EACH_ACTIVE (l, mask) {
        Target t = locate(w, l, in->space[0], lane_address(w, address, l), bytes, true);
        if (t.shared.block)
            sim_note_read(w, stamp_now(w, l, ACCESS_ATOMIC), t.shared, bytes);
        for (int i = 0; i < in->vector; i++, t.bytes += size) {
            uint64_t old = read_element(t.bytes, size), value = lane_get(w, values->list[i], l);
            if (in->mode[0] == MODE_cas)
                value =
                    old == (value & low_bits(8 * size)) ? lane_get(w, in->arg[MIN(3, in->arg_count - 1)].reg, l) : old;
            else /* atom.add.f32 flushes subnormals, except in shared memory */
                value = sim_combine(in->mode[0], in->type[0], old, value, in->type[0] == PTX_F32 && !t.shared.block);
            write_element(t.bytes, size, value);
            if (in->op == I_ATOM)
                lane_set(w, in->arg[0].list[i], l, old);
            seen = (seen * 31 + (uintptr_t)t.bytes) * 1000003 + old;
        }
    }
    return in->op == I_ATOM ? sim_polled(w, seen) : STEP_NEXT;
}
