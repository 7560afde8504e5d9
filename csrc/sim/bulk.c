/* Bulk copies (TMA), with and without a tensor map, and st.async. A load lands when somebody waits on its mbarrier; it
 * reads its source either then or when it begins, at random. A store reads shared memory until a wait covers it, and
 * reaches global memory only at a wait without .read, or when the block exits. */
#include "sim/machine.h"

#include "sim/tensor_map.h"

/* The global side of a copy, and how its bytes lie in shared memory from `address` on. */
typedef struct Transfer {
    bool tensor;
    EncodedMap map;
    int32_t corner[MAX_MAP_RANK];
    uint64_t global;
    uint32_t address, bytes, lane;
    Mode reduction;
    PtxType type;
} Transfer;

typedef struct BulkLoad {
    Signal signal;
    Transfer transfer;
    bool late;
} BulkLoad;

typedef struct BulkStore {
    struct BulkStore *next;
    Transfer transfer;
    uint32_t time, group;
    int pc;
    bool read;
    uint8_t image[];
} BulkStore;

typedef enum Direction { LOAD, CHECK_LOAD, STORE, CHECK_STORE } Direction;

static PtxType element_type(const EncodedMap *map) {
    static const PtxType types[MAP_ELEMENTS] = {PTX_U8,  PTX_U16, PTX_U32, PTX_S32,  PTX_U64, PTX_S64, PTX_F16,
                                                PTX_F32, PTX_F32, PTX_F64, PTX_BF16, PTX_F32, PTX_F32};
    return types[map->element];
}

static void move_bytes(const Transfer *t, Direction direction, uint8_t *shared, uint8_t *global, uint32_t bytes) {
    if (direction == LOAD) {
        memcpy(shared, global, bytes);
    } else if (!t->reduction) {
        memcpy(global, shared, bytes);
    } else {
        size_t size = (size_t)MAX(ptx_bits(t->type) / 8, 1);
        for (size_t at = 0; at < bytes; at += size) {
            uint64_t old = 0, value = 0;
            memcpy(&old, global + at, size);
            memcpy(&value, shared + at, size);
            old = sim_combine(t->reduction, t->type, old, value, false);
            memcpy(global + at, &old, size);
        }
    }
}

/* Moves `bytes` bytes at `offset` in the box, which is where they would lie without the swizzle. */
static void move_row(Warp *w, const Transfer *t, Direction direction, uint8_t *image, uint32_t offset, uint64_t address,
                     uint32_t bytes) {
    uint8_t *global = sim_global(w, t->lane, address, bytes, 16, direction >= STORE);
    if (direction == CHECK_LOAD || direction == CHECK_STORE)
        return;
    uint32_t pattern = t->tensor ? (1U << t->map.swizzle) - 1 : 0, step = pattern ? 16 : bytes;
    for (uint32_t done = 0; done < bytes; done += step) {
        uint32_t at = t->address + offset + done;
        move_bytes(t, direction, image + ((at ^ (at >> 7 & pattern) << 4) - t->address), global + done,
                   MIN(step, bytes - done));
    }
}

static void transfer(Warp *w, const Transfer *t, Direction direction, uint8_t *image) {
    if (!t->tensor) {
        move_row(w, t, direction, image, 0, t->global, t->bytes);
        return;
    }
    const EncodedMap *map = &t->map;
    if (direction == LOAD)
        memset(image, map->nan_fill ? 0xff : 0, t->bytes);
    uint32_t size = map_element_bytes(map), row_bytes = map->box[0] * size;
    int64_t first = MAX(t->corner[0], 0), end = MIN((int64_t)t->corner[0] + map->box[0], (int64_t)map->extent[0]);
    for (uint32_t row = 0; row < t->bytes / row_bytes && first < end; row++) {
        uint64_t address = map->base + (uint64_t)first * size;
        bool inside = true;
        for (uint32_t axis = 1, rest = row; axis <= map->last_axis; rest /= map->box[axis++]) {
            int64_t coordinate = (int64_t)t->corner[axis] + rest % map->box[axis];
            inside &= (uint64_t)coordinate < map->extent[axis];
            address += (uint64_t)coordinate * map->stride[axis - 1];
        }
        if (inside)
            move_row(w, t, direction, image, row * row_bytes + (uint32_t)(first - t->corner[0]) * size, address,
                     (uint32_t)(end - first) * size);
    }
}

static void read_map(Warp *w, uint32_t lane, Space space, uint64_t address, EncodedMap *map) {
    for (uint32_t at = 0; at < TENSOR_MAP_BYTES; at += 64)
        sim_read(w, lane, space, address + at, (uint8_t *)map + at, 64);
}

static bool is_memory(const SimLaunch *launch, uint64_t address) {
    for (const SimBuffer *b = launch->buffers; b < launch->buffers + launch->buffer_count; b++)
        if (address + 16 > b->begin && address < b->end)
            return true;
    return false;
}

/* Neither is in the ISA; an H200 showed both. */
static void check_edges(Warp *w, const Transfer *t, bool is_store) {
    const EncodedMap *map = &t->map;
    bool inside = true, touches = true;
    for (int axis = 0; axis <= map->last_axis; axis++) {
        int64_t first = t->corner[axis], end = first + map->box[axis], extent = (int64_t)map->extent[axis];
        inside &= first >= 0 && end <= extent;
        touches &= first < extent && end > 0;
    }
    uint64_t row_bytes = map->extent[0] * map_element_bytes(map);
    if (is_store && touches && row_bytes % 16 && (uint64_t)t->corner[0] + map->box[0] > map->extent[0])
        sim_fault(w, t->lane, "a tensor store writes whole units of 16 bytes, so it passes the end of rows of %llu",
                  (unsigned long long)row_bytes);
    if (!is_store && !inside && !is_memory(w->run->launch, map->base))
        sim_fault(w, t->lane, "a box that leaves the tensor may read the map's base, 0x%llx, which is in no argument",
                  (unsigned long long)map->base);
}

static void describe_box(Warp *w, const Instr *in, const Operand *global, bool is_store, Transfer *t) {
    const EncodedMap *map = &t->map;
    read_map(w, t->lane, SPACE_GENERIC, lane_address(w, global, t->lane), &t->map);
    const char *problem = map_check(map);
    if (problem)
        sim_fault(w, t->lane, "bad tensor map: %s", problem);
    if (in->rank != map->last_axis + 1 || global->count != in->rank)
        sim_fault(w, t->lane, "the tensor map has rank %d, the copy rank %d and %d coordinates", map->last_axis + 1,
                  in->rank, global->count);
    uint64_t bytes = map_element_bytes(map);
    for (int axis = 0; axis < in->rank; axis++) {
        t->corner[axis] = (int32_t)lane_get(w, global->list[axis], t->lane);
        bytes *= map->box[axis];
        if (is_store && t->corner[axis] < 0)
            sim_fault(w, t->lane, "a tensor store cannot begin at the negative coordinate %d", t->corner[axis]);
    }
    if ((int64_t)t->corner[0] * map_element_bytes(map) % 16)
        sim_fault(w, t->lane, "the innermost coordinate %d is not a multiple of 16 bytes", t->corner[0]);
    check_edges(w, t, is_store);
    t->bytes = (uint32_t)MIN(bytes, UINT32_MAX);
    t->type = element_type(map);
}

/* Reads the operands of the global side and finds the shared one. */
static SharedPlace describe(Warp *w, const Instr *in, bool is_store, Transfer *t) {
    const Operand *global = &in->arg[!is_store], *shared = &in->arg[is_store];
    t->tensor = in->flags & HAS_TENSOR;
    t->reduction = in->op == I_BULK_REDUCE ? in->mode[0] : MODE_none;
    t->type = in->type[0];
    if (in->arg_count < 2 + !t->tensor + !is_store + ((in->flags & HAS_MULTICAST) != 0))
        sim_fault(w, t->lane, "too few operands");
    if (t->tensor) {
        describe_box(w, in, global, is_store, t);
    } else {
        t->global = lane_address(w, global, t->lane);
        t->bytes = (uint32_t)lane_get(w, in->arg[2].reg, t->lane);
        if (t->bytes % 16 || !t->bytes)
            sim_fault(w, t->lane, "a bulk copy moves a multiple of 16 bytes, not %u", t->bytes);
    }
    SharedPlace at = sim_shared_place(w, t->lane, in->space[is_store], lane_address(w, shared, t->lane), t->bytes,
                                      t->tensor ? 128U << t->map.swizzle : 16);
    t->address = at.address;
    return at;
}

static void finish_load(Signal *signal, Mbarrier *barrier) {
    const BulkLoad *load = (const BulkLoad *)signal;
    const Transfer *t = &load->transfer;
    if (load->late)
        transfer(signal->warp, t, LOAD, barrier->block->shared + t->address);
    Stamp stamp = {barrier->time, (uint32_t)signal->pc, (uint16_t)barrier->agent, NO_LANE, ACCESS_LANDED};
    sim_note_landed(signal->warp, stamp, (SharedPlace){barrier->block, t->address}, t->bytes);
    sim_mbarrier_update(signal->warp, t->lane, barrier, 0, -(int64_t)t->bytes);
}

/* The write of `t` into a block, with `data` if that is known by now, and its signal to the mbarrier at `address`. */
static BulkLoad *begin_write(Warp *w, const Transfer *t, Block *block, uint32_t address, const void *data) {
    if (!block->live_warps)
        sim_fault(w, t->lane, "the peer of rank %d has exited while this block still needs its shared memory",
                  block->rank);
    Mbarrier *barrier = sim_mbarrier_at(w, t->lane, (SharedPlace){block, address}, true);
    Stamp stamp = stamp_now(w, t->lane, ACCESS_IN_FLIGHT);
    stamp.time = UINT32_MAX;
    sim_note_write(w, stamp, (SharedPlace){block, t->address}, NULL, t->bytes);
    if (data)
        memcpy(block->shared + t->address, data, t->bytes);
    BulkLoad *load = sim_add_signal(w, barrier, sizeof *load, finish_load);
    load->transfer = *t;
    load->late = false;
    return load;
}

static uint32_t barrier_beside(Warp *w, const Operand *operand, uint32_t lane, const Block *block) {
    SharedPlace at = sim_shared_place(w, lane, SPACE_CLUSTER, lane_address(w, operand, lane), 8, 8);
    if (at.block != block)
        sim_fault(w, lane, "the mbarrier must be in the block that receives the data");
    return at.address;
}

static void begin_load(Warp *w, const Instr *in, uint32_t lane) {
    Transfer t = {.lane = lane};
    SharedPlace to = describe(w, in, false, &t);
    int operand = t.tensor ? 2 : 3;
    uint32_t barrier = barrier_beside(w, &in->arg[operand], lane, to.block);
    if (t.reduction)
        sim_fault(w, lane, "reductions into shared memory are not modelled");
    if (in->space[1] != SPACE_GLOBAL) {
        SharedPlace from = sim_shared_place(w, lane, SPACE_SHARED, t.global, t.bytes, 16);
        sim_note_read(w, stamp_now(w, lane, ACCESS_ASYNC_READ), from, t.bytes);
        begin_write(w, &t, to.block, barrier, from.block->shared + from.address);
        return;
    }
    uint32_t ranks =
        in->flags & HAS_MULTICAST ? lane_get(w, in->arg[operand + 1].reg, lane) & 0xffff : 1U << to.block->rank;
    if (ranks >> w->run->cluster_blocks)
        sim_fault(w, lane, "the multicast mask 0x%x names a block outside the cluster of %d", ranks,
                  w->run->cluster_blocks);
    EACH_ACTIVE (rank, ranks) {
        Block *block = &w->cluster->blocks[rank];
        BulkLoad *load = begin_write(w, &t, block, barrier, NULL);
        load->late = sim_random(w->run) & 1;
        transfer(w, &t, load->late ? CHECK_LOAD : LOAD, block->shared + t.address);
    }
}

static void begin_store(Warp *w, const Instr *in, uint32_t lane) {
    Transfer t = {.lane = lane};
    SharedPlace from = describe(w, in, true, &t);
    transfer(w, &t, CHECK_STORE, NULL);
    Stamp stamp = {++w->bulk_time, (uint32_t)w->pc, (uint16_t)agent_of(w, AGENT_BULK), (uint8_t)lane,
                   ACCESS_ASYNC_READ};
    sim_note_read(w, stamp, from, t.bytes);
    BulkStore *store = sim_borrow(w->run, sizeof *store + t.bytes);
    *store = (BulkStore){.transfer = t, .time = w->bulk_time, .group = w->bulk_groups[lane], .pc = w->pc};
    memcpy(store->image, from.block->shared + from.address, t.bytes);
    *(w->first_store ? &w->last_store->next : &w->first_store) = store;
    w->last_store = store;
}

Step sim_bulk(Warp *w, const Instr *in, uint32_t mask) {
    EACH_ACTIVE (l, mask)
        (in->space[0] == SPACE_GLOBAL ? begin_store : begin_load)(w, in, l);
    return STEP_NEXT;
}

/* Ends the reads, and with `write` the writes, of the lanes' stores that at least `behind` commits have followed. */
static void finish_stores(Warp *w, uint32_t lanes, uint32_t behind, bool write) {
    BulkStore **link = &w->first_store, *kept = NULL;
    while (*link) {
        BulkStore *store = *link;
        uint32_t lane = store->transfer.lane, *known = &w->clock[agent_of(w, AGENT_BULK)];
        bool covered = lanes >> lane & 1 && w->bulk_groups[lane] - store->group >= behind;
        if (covered) {
            store->read = true;
            *known = MAX(*known, store->time);
        }
        if (covered && write) {
            transfer(w, &store->transfer, STORE, store->image);
            *link = store->next;
            sim_return(w->run, store, sizeof *store + store->transfer.bytes);
        } else {
            kept = store;
            link = &store->next;
        }
    }
    w->last_store = kept;
}

Step sim_bulk_group(Warp *w, const Instr *in, uint32_t mask) {
    if (in->op == I_BULK_COMMIT)
        EACH_ACTIVE (l, mask)
            w->bulk_groups[l]++;
    else
        finish_stores(w, mask, (uint32_t)lane_get(w, in->arg[0].reg, first_lane(mask)) + 1, !(in->flags & HAS_READ));
    return STEP_NEXT;
}

void sim_retire_stores(Warp *w) {
    for (const BulkStore *store = w->first_store; store; store = store->next) {
        if (!store->read) {
            w->pc = store->pc;
            sim_fault(w, store->transfer.lane,
                      "the block exits while this bulk store may still read its shared memory: the thread must commit "
                      "it and wait");
        }
    }
    finish_stores(w, ALL_LANES, 0, true);
}

Step sim_store_async(Warp *w, const Instr *in, uint32_t mask) {
    int size = ptx_bits(in->type[0]) / 8;
    EACH_ACTIVE (l, mask) {
        _Alignas(8) uint8_t data[32];
        Transfer t = {.lane = l, .bytes = (uint32_t)size * in->vector};
        SharedPlace to = sim_shared_place(w, l, in->space[0], lane_address(w, &in->arg[0], l), t.bytes, t.bytes);
        t.address = to.address;
        sim_pack_lane(w, &in->arg[1], l, size, data);
        uint32_t barrier = barrier_beside(w, &in->arg[2], l, to.block);
        begin_write(w, &t, to.block, barrier, data);
        /* Its signal has release semantics in the cluster (PTX ISA, "st.async"). */
        sim_release(w, sim_mbarrier_at(w, l, (SharedPlace){to.block, barrier}, true)->gathered);
    }
    return STEP_NEXT;
}

static void replace_field(Warp *w, const Instr *in, uint32_t lane, EncodedMap *map) {
    uint64_t value = lane_get(w, in->arg[in->arg_count - 1].reg, lane);
    uint64_t axis = in->arg_count > 2 ? (uint32_t)lane_get(w, in->arg[1].reg, lane) : 0;
    uint8_t small = (uint8_t)MIN(value, UINT8_MAX);
    if (axis >= (in->mode[0] == MODE_global_stride ? MAX_MAP_RANK - 1 : MAX_MAP_RANK))
        sim_fault(w, lane, "a tensor map has no such axis");
    switch (in->mode[0]) {
    case MODE_global_address: map->base = value; break;
    case MODE_rank: map->last_axis = small; break;
    case MODE_box_dim: map->box[axis] = (uint32_t)value; break;
    case MODE_global_dim: map->extent[axis] = value; break;
    case MODE_global_stride: map->stride[axis] = value; break;
    case MODE_element_stride: map->element_stride[axis] = small; break;
    case MODE_elemtype: map->element = small; break;
    case MODE_interleave_layout: map->interleave = small; break;
    case MODE_swizzle_mode: map->swizzle = small; break;
    default: map->nan_fill = small;
    }
}

Step sim_edit_tensor_map(Warp *w, const Instr *in, uint32_t mask) {
    bool publish = in->op == I_MAP_PUBLISH;
    if (publish)
        warp_synchronize(w);
    EACH_ACTIVE (l, publish ? mask & -mask : mask) {
        EncodedMap map;
        read_map(w, l, in->space[publish], lane_address(w, &in->arg[publish], l), &map);
        if (!publish)
            replace_field(w, in, l, &map);
        sim_write(w, l, in->space[0], lane_address(w, &in->arg[0], l), &map, sizeof map);
    }
    if (publish)
        warp_synchronize(w);
    return STEP_NEXT;
}
