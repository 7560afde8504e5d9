/* The loops and the arithmetic of a dot. */
#include "backend_cpu/dot.h"

#include <math.h>

enum { UNROLLED_STEPS = 4, FEWEST_SUMS = 8, FIRST_CACHE_BYTES = 32 << 10 };

/* ---- The arithmetic ---- */

static Reg call_on_words(Cpu *k, const char *name, int count, Reg *args) {
    Emit *e = k->e;
    Reg function = LLVMGetIntrinsicDeclaration(e->module, LLVMLookupIntrinsicID(name, strlen(name)), NULL, 0);
    for (int i = 0; i < count; i++)
        args[i] = LLVMBuildBitCast(e->b, args[i], LLVMTypeOf(LLVMGetParam(function, (unsigned)i)), "");
    return LLVMBuildCall2(e->b, LLVMGlobalGetValueType(function), function, args, (unsigned)count, "");
}

static Reg multiply_add(const Dot *d, Reg x, Reg y, Reg sum) {
    Cpu *k = d->k;
    int bytes = k->target->vector_bytes;
    const char *pairs = bytes == 64   ? "llvm.x86.avx512.pmaddw.d.512"
                        : bytes == 32 ? "llvm.x86.avx2.pmadd.wd"
                                      : "llvm.x86.sse2.pmadd.wd";
    switch (d->factor) {
    case TY_I8: return call_on_words(k, "llvm.x86.avx512.vpdpbusd.512", 3, REGS(sum, x, y));
    case TY_I16: return binary(k->e, LLVMAdd, sum, call_on_words(k, pairs, 2, REGS(x, y)));
    case TY_BF16: return call_on_words(k, "llvm.x86.avx512bf16.dpbf16ps.512", 3, REGS(sum, x, y));
    case TY_I32: return binary(k->e, LLVMAdd, sum, binary(k->e, LLVMMul, x, y));
    default: return cpu_multiply_add(k, x, y, sum);
    }
}

static int vectors_of(const Dot *d) {
    return d->is_narrow ? 1 : 1 << (d->shape.panel_bits - d->shape.lane_bits);
}

static int64_t steps_of(const Dot *d) {
    return (int64_t)1 << (d->shape.depth_bits - d->shape.word_bits);
}

static Reg advanced(Cpu *k, Reg pointer, Reg count, int64_t stride) {
    return cpu_advance(k, pointer, with_int(k->e, LLVMMul, count, stride));
}

static Reg load_right(const Dot *d, Reg step_start, int vector) {
    Reg offset = emit_i64(d->k->e, (int64_t)vector * scalar_bytes(d->sum) << d->shape.lane_bits);
    return cpu_load(d->k, d->sum, 1 << d->shape.lane_bits, cpu_advance(d->k, step_start, offset));
}

static void find_corrections(Dot *d) {
    Cpu *k = d->k;
    Reg bias = cpu_spread(k, emit_i32(k->e, 0x80808080), 1 << d->shape.lane_bits), sums[MOST_VECTORS];
    for (int v = 0; v < vectors_of(d); v++) {
        sums[v] = cpu_variable(k, LLVMTypeOf(bias));
        cpu_set(k, sums[v], emit_i32(k->e, 0));
    }
    cpu_loop_over(k, 0, steps_of(d), 1, d->shape.depth_bits);
    Reg start = advanced(k, d->panel_start, k->scope->index, (int64_t)scalar_bytes(d->sum) << d->shape.panel_bits);
    for (int v = 0; v < vectors_of(d); v++)
        cpu_set(k, sums[v], multiply_add(d, bias, load_right(d, start, v), cpu_get(k, sums[v])));
    cpu_end_loop(k);
    for (int v = 0; v < vectors_of(d); v++)
        d->corrections[v] = cpu_get(k, sums[v]);
}

/* ---- Padding ----
 *
 * The rows and columns that a mask filled with zeros add nothing, unless the other operand has an infinity or NaN. If
 * it has, so has the last block or panel of the result before them; and then nothing is skipped. */

const Value *dot_padded_source(const Value *matrix, int *axis) {
    const Op *op = matrix->op;
    if (!op || !(op->code == OP_FCAST || op->code == OP_SEXT || op->code == OP_TRANS))
        return matrix;
    *axis = op->code == OP_TRANS ? trans_source_axis(op, *axis) : *axis;
    return dot_padded_source(op->operands[0], axis);
}

static Reg extent_of(const Cpu *k, const Value *matrix, int axis) {
    const Value *source = dot_padded_source(matrix, &axis);
    return source->type->rank == 2 ? k->extents[source->id][axis] : NULL;
}

/* Where both operands have ended, zeros meet only zeros. */
static Reg count_steps(const Dot *d) {
    Emit *e = d->k->e;
    Reg ends[2] = {extent_of(d->k, d->op->operands[0], 1), extent_of(d->k, d->op->operands[1], 0)};
    if (!ends[0] || !ends[1])
        return NULL;
    int64_t unit = MIN(UNROLLED_STEPS, steps_of(d)) << d->shape.word_bits;
    Reg depth = emit_intrinsic(e, "llvm.umax", 2, REGS(emit_intrinsic(e, "llvm.umax", 2, ends), emit_i64(e, 1)));
    return with_int(e, LLVMLShr, with_int(e, LLVMAnd, with_int(e, LLVMAdd, depth, unit - 1), -unit),
                    d->shape.word_bits);
}

static void find_padding(Dot *d) {
    Cpu *k = d->k;
    d->step_count = count_steps(d);
    const Value *start = d->op->operands[2];
    bool in_place = k->tiles[start->id] == d->result && start->type->rank == 2;
    for (int axis = 0; axis < 2; axis++)
        d->extents[axis] = in_place ? extent_of(k, d->op->operands[axis], axis) : NULL;
    if (!d->extents[0] && !d->extents[1])
        return;
    for (int axis = 0; axis < 2; axis++) {
        d->extents[axis] = d->extents[axis] ? d->extents[axis] : emit_i64(k->e, INT32_MAX);
        d->may_skip[axis] = cpu_variable(k, k->e->i1);
        cpu_set(k, d->may_skip[axis], emit_const(k->e, TY_I1, 0));
    }
}

static Reg is_padding(const Dot *d, int axis, Reg position) {
    return LLVMBuildICmp(d->k->e->b, LLVMIntUGE, position, d->extents[axis], "");
}

static Reg is_needed(const Dot *d, int axis, Reg position) {
    Cpu *k = d->k;
    Reg skips = d->extents[0] ? cpu_both(k, is_padding(d, axis, position), cpu_get(k, d->may_skip[axis]))
                              : emit_const(k->e, TY_I1, 0);
    return LLVMBuildNot(k->e->b, skips, "");
}

/* Looks at a block that was just written, if padding follows it. */
static void watch_block(const Dot *d, int rows, Reg first_row, const Reg (*sums)[MOST_VECTORS]) {
    Cpu *k = d->k;
    Emit *e = k->e;
    if (!d->extents[0])
        return;
    Reg next[2] = {with_int(e, LLVMAdd, first_row, rows),
                   with_int(e, LLVMAdd, d->first_column, vectors_of(d) << d->shape.lane_bits)};
    Reg follows[2];
    for (int axis = 0; axis < 2; axis++)
        follows[axis] = cpu_both(k, is_padding(d, axis, next[axis]),
                                 test_int(e, LLVMIntULT, next[axis], d->op->results[0]->type->shape[axis]));
    Branch edge = cpu_if(k, binary(e, LLVMOr, follows[0], follows[1]), ODDS_RARE);
    Reg finite = emit_const(e, TY_I1, 1);
    if (scalar_is_float(d->sum)) {
        Reg total = sums[0][0];
        for (int i = 1; i < rows + vectors_of(d) - 1; i++)
            total = binary(e, LLVMFAdd, total, i < rows ? sums[i][0] : sums[0][i - rows + 1]);
        finite = cpu_all(k, test_float(e, LLVMRealOLT, magnitude(e, total), INFINITY));
    }
    cpu_set(k, d->may_skip[0], finite);
    cpu_set(k, d->may_skip[1], cpu_both(k, cpu_get(k, d->may_skip[1]), finite));
    cpu_end_if(k, &edge);
}

/* ---- The loops ---- */

typedef struct Block {
    int rows;
    bool prefetches;
    int counters[MOST_ROWS];
    Reg lefts[MOST_ROWS]; /* where each row starts */
    Reg sums[MOST_ROWS][MOST_VECTORS];
} Block;

static Place place_in(const Dot *d, const Block *block, int row, int vector) {
    const Shape *s = &d->shape;
    Place place = {.lane_bits = s->lane_bits};
    dot_bind_bits(&place, 0, s->lane_bits, LANE);
    if (d->is_narrow)
        dot_bind_bits(&place, s->lane_bits, s->panel_bits, d->vector);
    dot_bind_bits(&place, s->panel_bits, s->column_bits, d->columns);
    dot_bind_bits(&place, s->column_bits, s->column_bits + s->row_bits, block->counters[row]);
    dot_bind_bits(&place, s->column_bits + s->row_bits, d->result->order.bits, d->batch);
    place.flip = (uint32_t)vector << d->shape.lane_bits;
    return place;
}

static Reg left_row(const Dot *d, int counter) {
    const Shape *s = &d->shape;
    Place place = {0};
    dot_bind_bits(&place, s->depth_bits, s->depth_bits + s->row_bits, counter);
    dot_bind_bits(&place, s->depth_bits + s->row_bits, d->left.order.bits, d->batch);
    return cpu_tile_address(d->k, &d->left, &place);
}

/* In the order of cpu_sum_order, the next block follows this one. */
static void prefetch_next_block(const Dot *d, const Block *block, int64_t trips) {
    Cpu *k = d->k;
    int64_t bytes = (int64_t)block->rows * scalar_bytes(d->sum) << d->shape.panel_bits;
    int64_t lines = (bytes / CACHE_LINE + trips - 1) / trips, step = k->scope->step;
    Order order = cpu_sum_order(k, d->op);
    if (cpu_tile_bytes(d->result) < FIRST_CACHE_BYTES || !cpu_same_order(&order, &d->result->order, order.bits))
        return;
    Place place = place_in(d, block, 0, 0);
    int64_t stride = MIN(lines * CACHE_LINE, round_up(bytes / trips, step));
    Reg start = advanced(k, cpu_tile_address(k, d->result, &place), k->scope->index, stride / step);
    for (int i = 0; i < lines; i++)
        cpu_ask_for(k, cpu_advance(k, start, emit_i64(k->e, bytes + i * CACHE_LINE)), true);
}

static void multiply_step(const Dot *d, Block *block, Reg step) {
    Cpu *k = d->k;
    Reg right = advanced(k, d->panel_start, step, (int64_t)scalar_bytes(d->sum) << d->shape.panel_bits);
    Reg columns[MOST_VECTORS];
    for (int v = 0; v < vectors_of(d); v++)
        columns[v] = load_right(d, right, v);
    for (int row = 0; row < block->rows; row++) {
        Reg x = cpu_load(k, d->sum, 1, advanced(k, block->lefts[row], step, d->step_stride));
        x = cpu_spread(k, x, 1 << d->shape.lane_bits);
        for (int v = 0; v < vectors_of(d); v++)
            block->sums[row][v] = multiply_add(d, x, columns[v], block->sums[row][v]);
    }
}

static void multiply_block(const Dot *d, Block *block) {
    Cpu *k = d->k;
    Emit *e = k->e;
    const Shape *s = &d->shape;
    int64_t unrolled = d->is_narrow ? 1 : MIN(UNROLLED_STEPS, steps_of(d));
    Reg variables[MOST_ROWS][MOST_VECTORS];
    for (int row = 0; row < block->rows; row++)
        for (int v = 0; v < vectors_of(d); v++) {
            variables[row][v] = cpu_variable(k, LLVMTypeOf(block->sums[row][v]));
            cpu_set(k, variables[row][v], block->sums[row][v]);
        }
    cpu_loop_over(k, 0, steps_of(d), unrolled, s->depth_bits);
    k->scope->bounds[1] = d->step_count;
    if (block->prefetches)
        cpu_prefetch(k);
    if (!d->is_narrow)
        prefetch_next_block(d, block, steps_of(d) / unrolled);
    for (int row = 0; row < block->rows; row++)
        for (int v = 0; v < vectors_of(d); v++)
            block->sums[row][v] = cpu_get(k, variables[row][v]);
    for (int i = 0; i < unrolled; i++)
        multiply_step(d, block, LLVMBuildNUWAdd(e->b, k->scope->index, emit_i64(e, i), ""));
    for (int row = 0; row < block->rows; row++)
        for (int v = 0; v < vectors_of(d); v++)
            cpu_set(k, variables[row][v], block->sums[row][v]);
    cpu_end_loop(k);
}

static void multiply_rows(const Dot *d, int64_t first, int64_t end, int rows) {
    Cpu *k = d->k;
    if (first == end)
        return;
    cpu_loop_over(k, first, end, rows, d->shape.row_bits);
    Reg first_row = k->scope->index;
    bool between_blocks =
        cpu_prefetch_is_sparse(k, (end - first) / rows << (d->shape.column_bits - d->shape.panel_bits));
    bool prefetches = !first && !d->is_narrow;
    if (prefetches && between_blocks)
        cpu_prefetch(k);
    Branch needed = cpu_if(k, is_needed(d, 0, first_row), ODDS_LIKELY);
    Block block = {.rows = rows, .prefetches = prefetches && !between_blocks};
    for (int row = 0; row < rows; row++) {
        Reg own = LLVMBuildNUWAdd(k->e->b, first_row, emit_i64(k->e, row), "");
        block.counters[row] = cpu_add_counter(k, own, d->shape.row_bits);
        block.lefts[row] = left_row(d, block.counters[row]);
        for (int v = 0; v < vectors_of(d); v++) {
            Place place = place_in(d, &block, row, v);
            block.sums[row][v] = cpu_evaluate_lanes(k, d->op->operands[2], &place);
        }
    }
    multiply_block(d, &block);
    for (int row = 0; row < rows; row++)
        for (int v = 0; v < vectors_of(d); v++) {
            Place place = place_in(d, &block, row, v);
            Reg sum = block.sums[row][v];
            cpu_write(k, d->result, &place, d->corrections[v] ? binary(k->e, LLVMSub, sum, d->corrections[v]) : sum);
        }
    watch_block(d, rows, first_row, block.sums);
    cpu_end_if(k, &needed);
    cpu_end_loop(k);
}

static void multiply_columns(Dot *d) {
    Cpu *k = d->k;
    for (int axis = 0; d->extents[0] && axis < 2; axis++)
        cpu_set(k, d->may_skip[axis], emit_const(k->e, TY_I1, axis));
    if (d->factor == TY_I8)
        find_corrections(d);
    int64_t rows = (int64_t)1 << d->shape.row_bits, rest = rows % d->shape.block_rows;
    /* Too few sums would wait for each other, so a short last block shares the rows of the one before it. */
    int parts = rest && rest * vectors_of(d) < FEWEST_SUMS && rows >= 3 * d->shape.block_rows && rest % 2 == 0 ? 2 : 1;
    rest += (parts - 1) * d->shape.block_rows;
    multiply_rows(d, 0, rows - rest, d->shape.block_rows);
    multiply_rows(d, rows - rest, rows, (int)rest / parts);
}

/* A panel that is mostly padding goes a vector at a time, so that all of that can be skipped. */
static void multiply_narrowly(const Dot *whole) {
    Cpu *k = whole->k;
    Dot d = *whole;
    int bits = d.shape.panel_bits - d.shape.lane_bits;
    d.is_narrow = true;
    d.shape.block_rows = FEWEST_SUMS;
    d.vector = cpu_loop_over(k, 0, 1 << bits, 1, bits);
    d.first_column = binary(k->e, LLVMAdd, d.first_column, with_int(k->e, LLVMShl, k->scope->index, d.shape.lane_bits));
    d.panel_start = advanced(k, d.panel_start, k->scope->index, (int64_t)scalar_bytes(d.sum) << d.shape.lane_bits);
    Branch needed = cpu_if(k, is_needed(&d, 1, d.first_column), ODDS_EVEN);
    multiply_columns(&d);
    cpu_end_if(k, &needed);
    cpu_end_loop(k);
}

static void multiply_panel(Dot *d) {
    Cpu *k = d->k;
    d->first_column = with_int(k->e, LLVMShl, k->scope->index, d->shape.panel_bits);
    Reg has_work = is_needed(d, 1, d->first_column);
    d->panel_start = dot_make_panel(d, has_work);
    Branch needed = cpu_if(k, has_work, ODDS_LIKELY);
    if (d->extents[1] && !LLVMIsConstant(d->extents[1]) && vectors_of(d) == MOST_VECTORS) {
        Reg middle = with_int(k->e, LLVMAdd, d->first_column, 1 << (d->shape.panel_bits - 1));
        Branch narrow = cpu_if(k, is_padding(d, 1, middle), ODDS_RARE);
        multiply_narrowly(d);
        cpu_else(k, &narrow);
        multiply_columns(d);
        cpu_end_if(k, &narrow);
    } else {
        multiply_columns(d);
    }
    cpu_end_if(k, &needed);
}

void cpu_lower_dot(Cpu *k, Op *op) {
    Value *result = op->results[0];
    Dot d = {.k = k, .op = op, .shape = dot_shape_of(k, op), .factor = op->operands[0]->type->scalar};
    const Shape *s = &d.shape;
    const Tile *carrying = cpu_carrying_tile(k, result);
    Order order = carrying ? carrying->order : cpu_row_major(result->type);
    d.sum = result->type->scalar;
    for (int side = 0; side < 2; side++)
        d.kept[side] = cpu_kept_factor(k, op, side);
    dot_arrange_left(&d);
    dot_arrange_right(&d);
    Tile *tile = cpu_define_tile(k, result, &order, op->operands[2]);
    d.result = tile;
    find_padding(&d);
    d.batch = cpu_loop_over(k, 0, 1 << s->batch_bits, 1, s->batch_bits);
    d.columns = cpu_loop_over(k, 0, 1 << (s->column_bits - s->panel_bits), 1, s->column_bits - s->panel_bits);
    multiply_panel(&d);
    cpu_end_sweep(k);
    for (int side = 0; side < 2; side++)
        if (d.kept[side])
            cpu_note_filled(k, d.kept[side]);
    k->tiles[result->id] = tile;
}
