/* Prefetching. An access that has moved by the same distance twice, from trip to trip or from program to program, is
 * taken to do so again. The longest ops of its region then ask for the rows that it will need, a few lines at a time,
 * so that memory works while the processor computes. A wrong guess costs only time. */
#include "backend_cpu/cpu.h"
#include "passes/coalesce.h"

/* A track follows a sequence of addresses. A stream has one for the first row of each time; in a `for`, also one for
 * that of each first trip. */
enum {
    LAST,
    MOVED,    /* how far that was from the one before */
    EXPECTED, /* the distance to the next */
    TRACK_WORDS,
};
enum {
    EACH_TIME = 0,
    FIRST_TRIPS = TRACK_WORDS,
    AHEAD = 2 * TRACK_WORDS,
    HISTORY_WORDS
};                                                                               /* AHEAD: the distance used */
enum { SMALLEST_BYTES = 256, NEAR_BYTES = 16 << 10, LARGEST_BYTES = 128 << 10 }; /* near: fits the first cache */
enum { MOST_STREAMS = 8, FEW_PER_TRIP = 4, MOST_PER_TRIP = 8, FRACTION_BITS = 16, SHARES = 8, ROWS_AHEAD = 2 };

typedef struct Stream {
    const Op *access;
    int row_bits, line_bits; /* log2 of the rows, and of the cache lines in each */
    int64_t history;         /* an offset into scratch memory */
    const Tile *rows;        /* their addresses */
} Stream;

/* Roughly, how long the op's own loops take. */
static int64_t duration_of(const Cpu *k, const Op *op) {
    const Value *value = op->result_count ? op->results[0] : NULL;
    if (op->code == OP_DOT)
        return type_elements(value->type) << 16;
    if (op_is(op, ACCESS) || op->code == OP_REDUCE || op->code == OP_SCAN) {
        value = op->operands[op_is(op, ACCESS) ? ACCESS_VALUE : 0];
        int own = op->code == OP_LOAD ? 0 : op->code == OP_STORE ? 8 : op->code == OP_REDUCE ? 10 : 32;
        return type_elements(value->type) * (own + (k->usage[value->id].stored ? 0 : k->usage[value->id].fused_weight));
    }
    return value && k->usage[value->id].stored && !op_is(op, VIEW) && cpu_is_expression(value)
               ? type_elements(value->type) * k->usage[value->id].fused_weight
               : 0;
}

/* Divides the prefetching among the ops by their durations. Short ones get none, to save code. */
static bool share_out(Cpu *k, const Region *region) {
    int64_t total = 0, passed = 0;
    for (const Op *op = region->first; op; op = op->next)
        total += duration_of(k, op);
    for (const Op *op = region->first; op && total; op = op->next) {
        k->shares[op->id].least = (SHARES * passed + total / 2) / total;
        passed += duration_of(k, op);
        k->shares[op->id].most = (SHARES * passed + total / 2) / total;
    }
    return total;
}

static bool has_loops(const Region *region) {
    for (const Op *op = region->first; op; op = op->next)
        if (op->code == OP_FOR || op->code == OP_LOOP)
            return true;
    return false;
}

/* The streams of a loop would push those of the region around it out of the cache. */
static void find_in_region(Cpu *k, const Region *region) {
    bool has_hosts = !has_loops(region) && share_out(k, region);
    int count = 0;
    for (const Op *op = region->first; op; op = op->next) {
        for (int r = 0; r < op->region_count; r++)
            find_in_region(k, op->regions[r]);
        if (!has_hosts || !op_is(op, ACCESS) || count == MOST_STREAMS)
            continue;
        Rows rows = cpu_rows_of(k, op);
        int64_t row_bytes = (int64_t)access_bytes(op) << rows.bits;
        int line_bits = log2_ceil((uint64_t)row_bytes / CACHE_LINE), row_bits = rows.order.bits - rows.bits;
        int64_t bytes = (int64_t)CACHE_LINE << (line_bits + row_bits);
        bool wanders = rows.indirect && op->code != OP_LOAD;
        if (rows.consecutive && !wanders && bytes >= SMALLEST_BYTES && bytes <= LARGEST_BYTES) {
            Stream stream = {op, row_bits, line_bits, 8 * HISTORY_WORDS * (int64_t)k->streams.count, NULL};
            PUSH(&k->c->s, k->streams, tp_copy(&k->c->s, &stream, sizeof stream));
            count++;
        }
    }
}

int64_t cpu_find_streams(Cpu *k) {
    if (feature_on(k->c, FEATURE_PREFETCH))
        find_in_region(k, k->c->kernel->regions[0]);
    if (!k->streams.count)
        return 0;
    int forever = k->ends[k->c->kernel->id];
    cpu_new_tile(k, TY_I64, &(Order){.bits = log2_ceil((uint64_t)k->streams.count * HISTORY_WORDS)}, forever);
    for (int i = 0; i < k->streams.count; i++)
        k->streams.at[i]->rows = cpu_new_tile(k, TY_I64, &(Order){.bits = k->streams.at[i]->row_bits}, forever);
    return 8 * HISTORY_WORDS * (int64_t)k->streams.count;
}

static Reg history_at(Cpu *k, const Stream *stream, int word) {
    return cpu_advance(k, k->scratch, emit_i64(k->e, stream->history + 8 * (int64_t)word));
}

static Reg recall(Cpu *k, const Stream *stream, int word) {
    return cpu_load(k, TY_I64, 1, history_at(k, stream, word));
}

static Reg row_slot(Cpu *k, const Stream *stream, Reg row) {
    return cpu_advance(k, cpu_tile_start(k, stream->rows), with_int(k->e, LLVMMul, row, 8));
}

static void follow(Cpu *k, const Stream *stream, int track, Reg address) {
    Emit *e = k->e;
    Reg moved = binary(e, LLVMSub, address, recall(k, stream, track + LAST));
    Reg again = LLVMBuildICmp(e->b, LLVMIntEQ, moved, recall(k, stream, track + MOVED), "");
    Reg expected = choose(e, again, moved, recall(k, stream, track + EXPECTED));
    cpu_store(k, expected, history_at(k, stream, track + EXPECTED));
    cpu_store(k, moved, history_at(k, stream, track + MOVED));
    cpu_store(k, address, history_at(k, stream, track + LAST));
}

/* What follows the last trip of a loop is the first trip of its next run. */
static Reg predict(Cpu *k, const Stream *stream, Reg address) {
    Emit *e = k->e;
    const Op *loop = stream->access->parent->owner;
    follow(k, stream, EACH_TIME, address);
    if (loop->code != OP_FOR)
        return recall(k, stream, EACH_TIME + EXPECTED);
    Reg index = k->scalars[loop->regions[0]->args[0]->id], start = k->scalars[loop->operands[FOR_START]->id];
    Branch first = cpu_if(k, LLVMBuildICmp(e->b, LLVMIntEQ, index, start, ""), ODDS_RARE);
    follow(k, stream, FIRST_TRIPS, address);
    cpu_end_if(k, &first);
    Reg next_start =
        binary(e, LLVMAdd, recall(k, stream, FIRST_TRIPS + LAST), recall(k, stream, FIRST_TRIPS + EXPECTED));
    return choose(e, cpu_has_more_trips(k, loop), recall(k, stream, EACH_TIME + EXPECTED),
                  binary(e, LLVMSub, next_start, address));
}

bool cpu_note_row(Cpu *k, const Op *access, Reg row, Reg address) {
    Emit *e = k->e;
    for (int i = 0; i < k->streams.count; i++) {
        const Stream *stream = k->streams.at[i];
        if (stream->access != access)
            continue;
        if (stream->row_bits)
            cpu_store(k, address, row_slot(k, stream, row));
        Branch first = cpu_if(k, test_int(e, LLVMIntEQ, row, 0), ODDS_EVEN);
        cpu_store(k, predict(k, stream, address), history_at(k, stream, AHEAD));
        cpu_end_if(k, &first);
        return true;
    }
    return false;
}

void cpu_ask_for(Cpu *k, Reg pointer, bool first_cache) {
    Emit *e = k->e;
    Reg reads = emit_i32(e, 0), locality = emit_i32(e, first_cache ? 3 : 2), data = emit_i32(e, 1);
    cpu_overloaded(k, "llvm.prefetch", 1, &k->pointer, 4, REGS(pointer, reads, locality, data));
}

/* A line is named by its last byte, which suits rows that are not aligned and continue those before. */
static Reg displacement(Cpu *k, const Stream *stream) {
    Reg ahead = with_int(k->e, LLVMAdd, recall(k, stream, AHEAD), CACHE_LINE - 1);
    return stream->row_bits ? ahead : binary(k->e, LLVMAdd, ahead, recall(k, stream, EACH_TIME + LAST));
}

/* `first` is a multiple of the count. */
static void ask_for_lines(Cpu *k, const Stream *stream, Reg ahead, Reg first, int count_bits, bool first_cache) {
    Emit *e = k->e;
    Reg start = NULL;
    for (int i = 0; i < 1 << count_bits; i++) {
        int along = i & ((1 << stream->line_bits) - 1);
        if (!along) {
            Reg line = with_int(e, LLVMAdd, first, i), address = ahead;
            if (stream->row_bits) {
                Reg row = with_int(e, LLVMLShr, line, stream->line_bits);
                address = binary(e, LLVMAdd, address, cpu_load(k, TY_I64, 1, row_slot(k, stream, row)));
                line = with_int(e, LLVMAnd, line, (1 << stream->line_bits) - 1);
            }
            start = cpu_advance(k, cpu_pointer(k, address), with_int(e, LLVMMul, line, CACHE_LINE));
        }
        cpu_ask_for(k, cpu_advance(k, start, emit_i64(e, (int64_t)along * CACHE_LINE)), first_cache);
    }
}

/* Log2 of the lines that each trip must ask for. */
static int group_bits_for(int64_t lines, int64_t trips) {
    return MIN(log2_ceil((uint64_t)((lines + trips - 1) / trips)), log2_ceil(MOST_PER_TRIP));
}

static void prefetch_share(Cpu *k, const Stream *stream, Reg ahead, Reg trip, int64_t trips) {
    Emit *e = k->e;
    Interval share = k->shares[k->ops.at[k->now]->id];
    int bits = stream->row_bits + stream->line_bits;
    int group_bits = group_bits_for((share.most - share.least) << bits, trips * SHARES);
    int64_t unit = ((int64_t)1 << (bits - group_bits + FRACTION_BITS)) / SHARES;
    int64_t rate = MIN((share.most - share.least) * unit / trips, 1 << FRACTION_BITS);
    Reg group =
        LLVMBuildNUWAdd(e->b, LLVMBuildNUWMul(e->b, trip, emit_i64(e, rate), ""), emit_i64(e, share.least * unit), "");
    bool is_near = k->ops.at[k->now]->code != OP_DOT && CACHE_LINE << bits <= NEAR_BYTES;
    group = with_int(e, LLVMLShr, group, FRACTION_BITS);
    ask_for_lines(k, stream, ahead, with_int(e, LLVMShl, group, group_bits), group_bits, is_near);
}

/* Numbers the trips of all the open loops together. */
static Reg count_trips(Cpu *k, int64_t *trips) {
    Emit *e = k->e;
    Reg trip = emit_i64(e, 0);
    *trips = 1;
    for (const Scope *loop = k->scope; loop; loop = loop->outer)
        if (loop->head) {
            Reg own = with_int(e, LLVMUDiv, with_int(e, LLVMSub, loop->index, loop->first), loop->step);
            trip = LLVMBuildNUWAdd(e->b, LLVMBuildNUWMul(e->b, own, emit_i64(e, *trips), ""), trip, "");
            *trips *= (loop->end - loop->first) / loop->step;
        }
    return trip;
}

/* Those that make this kept factor, or no kept factor. */
static void prefetch_streams(Cpu *k, const Kept *kept, const Reg *displacements, Reg trip, int64_t trips) {
    for (int i = 0; i < k->streams.count; i++)
        if (displacements[i] && k->serves[k->streams.at[i]->access->id] == kept)
            prefetch_share(k, k->streams.at[i], displacements[i], trip, trips);
}

/* A factor that was found in its slot is likely to be followed by that of the next slot. */
static void prefetch_kept(Cpu *k, const Kept *kept, const Reg *displacements, Reg trip, int64_t trips) {
    Branch missing = cpu_if(k, kept->is_missing, ODDS_EVEN);
    prefetch_streams(k, kept, displacements, trip, trips);
    cpu_else(k, &missing);
    Stream slot = {.line_bits = log2_ceil((uint64_t)kept->bytes / CACHE_LINE)};
    if (kept->bytes <= LARGEST_BYTES)
        prefetch_share(k, &slot, LLVMBuildPtrToInt(k->e->b, kept->next_slot, k->e->i64, ""), trip, trips);
    cpu_end_if(k, &missing);
}

void cpu_prefetch(Cpu *k) {
    const Op *op = k->ops.at[k->now];
    Interval share = k->shares[op->id];
    if (share.most <= share.least)
        return;
    int64_t trips = 0;
    Reg trip = count_trips(k, &trips), *displacements = NEW_ARRAY(&k->c->s, Reg, k->streams.count);
    Excursion excursion = cpu_step_out(k, false);
    for (int i = 0; i < k->streams.count; i++)
        if (k->streams.at[i]->access->parent == op->parent)
            displacements[i] = displacement(k, k->streams.at[i]);
    cpu_come_back(k, excursion);
    prefetch_streams(k, NULL, displacements, trip, trips);
    for (int i = 0; i < k->kept.count; i++)
        if (k->kept.at[i]->dot->parent == op->parent)
            prefetch_kept(k, k->kept.at[i], displacements, trip, trips);
}

bool cpu_prefetch_is_sparse(const Cpu *k, int64_t trips) {
    const Op *op = k->ops.at[k->now];
    int64_t most = 0;
    for (int i = 0; i < k->streams.count; i++)
        if (k->streams.at[i]->access->parent == op->parent)
            most = MAX(most, (int64_t)1 << (k->streams.at[i]->row_bits + k->streams.at[i]->line_bits));
    for (int i = 0; i < k->kept.count; i++)
        if (k->kept.at[i]->dot->parent == op->parent)
            most = MAX(most, k->kept.at[i]->bytes / CACHE_LINE);
    return most * (k->shares[op->id].most - k->shares[op->id].least) <= trips * SHARES * FEW_PER_TRIP;
}

/* ---- Within one access ---- */

Reg cpu_row_ahead(Cpu *k, const Op *access, const Rows *rows, const Place *row) {
    int bits = rows->order.bits - rows->bits;
    if (!bits || !rows->consecutive || !feature_on(k->c, FEATURE_PREFETCH))
        return NULL;
    Reg number = with_int(k->e, LLVMAdd, k->scope->index, ROWS_AHEAD);
    number = emit_intrinsic(k->e, "llvm.umin", 2, REGS(number, emit_i64(k->e, (1 << bits) - 1)));
    Place later = cpu_without_lanes(row);
    cpu_bind(&later, &rows->order, rows->bits, bits, cpu_add_counter(k, number, bits));
    return cpu_evaluate(k, access->operands[ACCESS_POINTER], &later);
}

void cpu_prefetch_row(Cpu *k, const Op *access, Reg ahead, int lane_bits) {
    if (!ahead)
        return;
    Reg along = with_int(k->e, LLVMMul, k->scope->index, (int64_t)access_bytes(access) << lane_bits);
    cpu_ask_for(k, cpu_advance(k, cpu_pointer(k, ahead), along), true);
}
