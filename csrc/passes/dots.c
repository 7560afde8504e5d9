/* Turns each dot into an mma: chooses its unit and the layout of its result, and puts into shared memory the operands
 * that the unit wants there or that are better off there. A transposed operand is stored as it is and read through a
 * transposed handle. Needs the coalesce pass. */
#include "passes/dots.h"

#include "ir/matrix_core.h"
#include "passes/flow.h"
#include "passes/passes.h"

enum { HELD_BYTES = 128, PARKED_BYTES = 32 << 10 }; /* for a thread, and for a block */

typedef struct Dots {
    Compile *c;
    bool chained; /* some dot's a comes from a dot */
    Map buffers, parked;
    int64_t parked_bytes;
} Dots;

static bool is_fp8(Scalar scalar) {
    return scalar_is_float(scalar) && scalar_bits(scalar) == 8;
}

static bool unit_takes(const Compile *c, Scalar scalar) {
    return !is_fp8(scalar) || dot_takes_fp8(c->target, scalar);
}

Unit dot_unit(const Compile *c, const Op *dot) {
    const Type *a = dot->operands[0]->type, *result = dot->results[0]->type;
    int rows = result->shape[a->rank - 2], columns = result->shape[a->rank - 1], depth = a->shape[a->rank - 1];
    if (target_is_amd(c->target))
        return matrix_core_find(c->target, dot, 16) || matrix_core_find(c->target, dot, 32) ? UNIT_WARP : UNIT_FMA;
    if (a->scalar == TY_F64 || (a->scalar == TY_F32 && !dot->attr[DOT_TF32]) ||
        (scalar_is_int(a->scalar) && a->scalar != TY_I8) || rows < 16 || columns < 8 ||
        depth * scalar_bytes(a->scalar) < 32)
        return UNIT_FMA;
    /* wgmma sums fp8 products with few bits; mma.sync keeps them all. */
    bool too_coarse = is_fp8(a->scalar) && dot->attr[DOT_PROMOTE_EVERY] && dot->attr[DOT_PROMOTE_EVERY] < depth;
    bool fits = a->rank == 2 && rows >= 64 && c->options.num_warps >= 4;
    return c->target->warpgroup_mma && feature_on(c, FEATURE_WGMMA) && fits && !too_coarse ? UNIT_WARPGROUP : UNIT_WARP;
}

Value *dot_source(Value *operand) {
    int rank = operand->type->rank;
    while (value_from(operand, OP_TRANS) && trans_source_axis(operand->op, rank - 1) == rank - 2 &&
           trans_source_axis(operand->op, rank - 2) == rank - 1)
        operand = ir_current(operand->op->operands[0]);
    return operand;
}

int shared_swizzle(const Type *tile, int inner) {
    int bytes = tile->shape[inner] * scalar_bytes(tile->scalar);
    bool few_rows = tile->rank <= 2 && type_elements(tile) / tile->shape[inner] < 8;
    return bytes < 32 || few_rows ? 0 : MIN(bytes, 128);
}

Value *shared_buffer(Builder *b, const Type *tile, int inner, int slots) {
    Op *alloc = ir_create(b, OP_SHARED_ALLOC, 0, NULL);
    alloc->attr[ALLOC_SLOTS] = slots;
    alloc->attr[ALLOC_INNER] = inner;
    alloc->attr[ALLOC_SWIZZLE] = shared_swizzle(tile, inner);
    return ir_add_result(b->c, alloc, type_with_shared(b->c, tile, true));
}

/* Takes the highest bit of the mask. */
static uint32_t take_top(uint32_t *mask) {
    uint32_t top = *mask ? 1U << (31 - __builtin_clz(*mask)) : 0;
    *mask &= ~top;
    return top;
}

/* A thread gets a block of about 4 x 4, and neighbouring lanes get neighbouring columns. */
static const Layout *fma_layout(Compile *c, const Type *type, int thread_bits) {
    int bits = type_index_bits(type), spare = MAX(bits - thread_bits, 0), last = type->rank - 1;
    int kept_columns = MIN(MIN((spare + 1) / 2, 2), type_axis_bits(type, last));
    int kept_rows = MIN(MIN(spare - kept_columns, 2), type_axis_bits(type, last - 1));
    uint32_t kept = ((1U << kept_columns) - 1) | ((1U << kept_rows) - 1) << type_axis_shift(type, last - 1);
    uint32_t left = ((1U << bits) - 1) & ~kept, thread[MAX_THREAD_BITS] = {0};
    for (int t = 0; t < thread_bits; t++) {
        uint32_t wanted = t < 4 ? left : left & ~type_axis_mask(type, last);
        wanted = wanted ? wanted : left;
        left &= ~(thread[t] = wanted & -wanted);
    }
    return layout_get(c, bits, thread_bits, thread);
}

/* Warps take whole rows where a result goes on to another dot, so that rows never leave their warp. If rows are too few
 * for that, the squarest share reads the fewest operands. */
static const Layout *deal_warps(const Dots *d, const Type *type, uint32_t *thread, int t, int thread_bits,
                                bool rows_first, uint32_t rows, uint32_t columns) {
    uint32_t batches = type->rank > 2 ? type_axis_mask(type, 0) : 0;
    rows_first |= d->chained && t + __builtin_popcount(batches | rows) >= thread_bits;
    for (; t < thread_bits; t++) {
        bool by_rows = rows_first || __builtin_popcount(rows) >= __builtin_popcount(columns);
        thread[t] = take_top(batches ? &batches : (rows && by_rows) || !columns ? &rows : &columns);
    }
    return layout_get(d->c, type_index_bits(type), thread_bits, thread);
}

static const Layout *result_layout(const Dots *d, const Type *type, Unit unit, int thread_bits) {
    if (unit == UNIT_FMA)
        return fma_layout(d->c, type, thread_bits);
    int last = type->rank - 1, row = type_axis_shift(type, last - 1), t = 5;
    uint32_t thread[MAX_THREAD_BITS] = {2, 4, 1U << row, 2U << row, 4U << row};
    if (unit == UNIT_WARPGROUP) {
        thread[t++] = 16U << row;
        thread[t++] = 32U << row;
    }
    uint32_t rows = type_axis_mask(type, last - 1) & ~((unit == UNIT_WARPGROUP ? 63U : 15U) << row);
    uint32_t columns = type_axis_mask(type, last) & ~(unit == UNIT_WARPGROUP ? 15U : 7U);
    return deal_warps(d, type, thread, t, thread_bits, unit == UNIT_WARPGROUP, rows, columns);
}

/* The larger instruction reads less from registers, but it must leave each warp work of its own. */
static int choose_core(const Dots *d, const Op *dot) {
    const Compile *c = d->c;
    const Type *type = dot->results[0]->type;
    int64_t tiles = type_elements(type) / 32 / (d->chained ? type->shape[type->rank - 1] : 32);
    int size = c->options.matrix_size ? c->options.matrix_size : tiles >= c->options.num_warps ? 32 : 16;
    int core = matrix_core_find(c->target, dot, size);
    return core ? core : matrix_core_find(c->target, dot, size == 32 ? 16 : 32);
}

/* A lane gets one row, and runs of 8 columns if there are enough. */
static const Layout *core_layout(const Dots *d, const Type *type, const MatrixCore *core, int thread_bits) {
    const Target *target = d->c->target;
    int last = type->rank - 1, groups = matrix_core_group_bits(target, core), line_bits = target->lane_bits - groups;
    int run_bits = MIN(type_axis_bits(type, last) - groups, 3);
    uint32_t thread[MAX_THREAD_BITS] = {0}, rows = type_axis_mask(type, last - 1), columns = type_axis_mask(type, last);
    for (int t = 0; t < line_bits; t++)
        rows &= ~(thread[t] = rows & -rows);
    for (int group = 0; group < groups; group++)
        columns &= ~(thread[line_bits + group] = 1U << (run_bits + group));
    for (int i = 0; i < line_bits - groups; i++)
        columns &= columns - 1; /* the registers of one instruction */
    return deal_warps(d, type, thread, target->lane_bits, thread_bits, false, rows, columns);
}

/* What an operand is computed from, through element-wise ops. */
typedef struct Origins {
    bool product, repeated;
    int narrowest_load; /* bytes */
    const Op *load;     /* the first of that size */
    const Op *packed;   /* the largest load whose elements are repeated */
} Origins;

static void note_packed(Value *value, Origins *origins) {
    int rank = value->type->rank;
    while (value_from(value, OP_RESHAPE) || value_from(value, OP_BROADCAST))
        value = ir_current(value->op->operands[0]);
    if (value_from(value, OP_LOAD) && value->type->rank == rank &&
        (!origins->packed || type_elements(value->type) > type_elements(origins->packed->results[0]->type)))
        origins->packed = value->op;
}

static void find_origins(Value *value, Origins *origins, int *budget) {
    const Op *op = ir_current(value)->op;
    if (!value->type->rank || --*budget < 0)
        return;
    if (!op || op->code == OP_DOT || op->code == OP_MMA || op->code == OP_FOR)
        origins->product = true; /* carried tiles are mostly accumulators */
    else if (op->code == OP_LOAD && (!origins->load || scalar_bytes(value->type->scalar) < origins->narrowest_load))
        origins->narrowest_load = scalar_bytes(value->type->scalar), origins->load = op;
    else if (op->code == OP_RESHAPE && value_from(op->operands[0], OP_BROADCAST))
        origins->repeated = true, note_packed(op->results[0], origins);
    else if (op_is(op, ELEMENTWISE))
        for (int i = 0; i < op->operand_count; i++)
            find_origins(op->operands[i], origins, budget);
}

static Origins origins_of(Value *operand) {
    Origins origins = {.narrowest_load = 8};
    int budget = 256;
    find_origins(operand, &origins, &budget);
    return origins;
}

static bool takes_many_registers(Compile *c, const Op *mma) {
    return layout_registers(dot_operand_layout(c, mma, 0)) * scalar_bytes(mma->operands[0]->type->scalar) > HELD_BYTES;
}

/* Whether the halves of a wave should share a: if it comes so from a product, or would stay in many registers. */
static bool halves(Compile *c, const Op *mma) {
    const Op *loop = flow_enclosing_loop(mma);
    if (c->target->family != RDNA3)
        return false;
    if (loop && !ir_defined_in(loop, mma->operands[0]))
        return takes_many_registers(c, mma);
    return origins_of(mma->operands[0]).product;
}

/* AMD's shared memory is small, so an a that outlasts its loop goes there only if it would take many registers. */
static bool parks(Dots *d, const Op *mma) {
    const Type *type = mma->operands[0]->type;
    int size = scalar_bytes(type->scalar);
    if (!feature_on(d->c, FEATURE_PARK) || !takes_many_registers(d->c, mma))
        return false;
    void **known = map_slot(&d->c->s, &d->parked, &mma->operands[0]->id, sizeof(int));
    if (!*known && d->parked_bytes + type_elements(type) * size <= PARKED_BYTES) {
        d->parked_bytes += type_elements(type) * size;
        *known = d;
    }
    return *known;
}

static bool stays_in_registers(Dots *d, const Op *mma, int side) {
    Value *operand = mma->operands[side];
    const Op *loop = flow_enclosing_loop(mma);
    if (matrix_core_of(mma) && !side && loop && !ir_defined_in(loop, operand))
        return !parks(d, mma);
    /* Weights that are unpacked or scaled and then transposed can as well be made where they are wanted. */
    bool unpacked = side && !matrix_core_of(mma) && origins_of(dot_source(operand)).repeated;
    operand = unpacked ? dot_source(operand) : operand;
    if (mma->attr[MMA_UNIT] == UNIT_FMA || dot_source(operand) != operand || value_from(operand, OP_LOAD) ||
        (loop && !ir_defined_in(loop, operand)))
        return false;
    if (!side)
        return loop || origins_of(operand).product;
    /* Each warp that shares these columns would compute them again. */
    int sharing = 0;
    const Type *result = mma->results[0]->type;
    for (int t = d->c->target->lane_bits; t < mma->layout->thread_bits; t++)
        sharing += !!(mma->layout->thread[t] & type_axis_mask(result, result->rank - 2));
    return mma->attr[MMA_UNIT] == UNIT_WARP && loop && !origins_of(operand).product && sharing <= 1;
}

/* Longer runs of K let a thread load packed or narrow sources in whole words, and take an f32 accumulator as it is. */
static int k_run_of(const Op *mma, const bool in_registers[2]) {
    const Type *a = mma->operands[0]->type;
    int size = scalar_bytes(a->scalar), run = 4 / size;
    for (int side = 1; side >= 0 && mma->attr[MMA_UNIT] == UNIT_WARP; side--) {
        Origins origins =
            in_registers[side] ? origins_of(dot_source(mma->operands[side])) : (Origins){.narrowest_load = 8};
        run = origins.product ? MAX(4 / size, 2) : origins.repeated ? 16 / size : MAX(run, 4 / origins.narrowest_load);
    }
    return MIN(run, a->shape[a->rank - 1] / 4);
}

/* A lane reads 16 bytes at a time unless `kpack` says otherwise, and takes the runs of an earlier result as they are.
 */
static int core_k_run(const Compile *c, const Op *mma, const MatrixCore *core) {
    const Type *a = mma->operands[0]->type;
    int run = origins_of(mma->operands[0]).product ? 8
              : c->options.k_pack                  ? core->elements << log2_ceil((uint64_t)MIN(c->options.k_pack, 8))
                                                   : 16 / scalar_bytes(a->scalar);
    return MIN(MAX(run, core->elements), a->shape[a->rank - 1] >> matrix_core_k_bits(c->target, core));
}

static Value *in_shared(Dots *d, Op *mma, int side) {
    Compile *c = d->c;
    Value *operand = mma->operands[side], *source = dot_source(operand);
    const Type *type = source->type;
    bool transposed = false;
    for (Value *view = operand; view != source; view = ir_current(view->op->operands[0]))
        transposed = !transposed;
    int last = type->rank - 1, k_axis = last - (side != transposed);
    Origins origins = origins_of(source);
    const Op *load = origins.load ? origins.load : origins.packed;
    int inner = load && !origins.product ? MAX((int)load->attr[ATTR_AXIS], last - 1) : last;
    if (mma->attr[MMA_UNIT] == UNIT_WARPGROUP && (scalar_bytes(type->scalar) != 2 || !shared_swizzle(type, inner)))
        inner = k_axis; /* wgmma transposes only 16-bit elements */
    if (matrix_core_of(mma))
        inner = k_axis; /* the writers transpose, in their registers */
    int key[2] = {source->id, inner};
    void **known = map_slot(&c->s, &d->buffers, key, sizeof key);
    if (!*known) {
        Builder b = flow_after_definition(c, source);
        *known = shared_buffer(&b, type, inner, 1);
        ir_create(&b, OP_SHARED_STORE, 2, VALUES(*known, source));
    }
    Value *buffer = *known;
    buffer->op->next->attr[0] |= mma->attr[MMA_UNIT] == UNIT_WARPGROUP;
    Builder b = ir_before(c, mma);
    return transposed ? ir_swap_last_axes(&b, buffer) : buffer;
}

/* Casts the tile under any transposes, so that those stay free. */
static Value *widened(Builder *b, Value *operand, Scalar to) {
    if (dot_source(operand) == operand)
        return ir_cast(b, OP_FCAST, operand, to);
    return ir_swap_last_axes(b, widened(b, ir_current(operand->op->operands[0]), to));
}

static void lower_dot(Dots *d, Op *dot) {
    Compile *c = d->c;
    Builder b = ir_before(c, dot);
    Value **operands = dot->operands;
    for (int i = 0; i < 3; i++)
        operands[i] = ir_current(operands[i]);
    if (!unit_takes(c, operands[0]->type->scalar) || !unit_takes(c, operands[1]->type->scalar) ||
        (is_fp8(operands[0]->type->scalar) && dot_unit(c, dot) == UNIT_FMA))
        for (int side = 0; side < 2; side++)
            operands[side] = widened(&b, operands[side], TY_F16);
    Unit unit = dot_unit(c, dot);
    Scalar wanted = operands[2]->type->scalar;
    Value *sum = scalar_bits(wanted) == 16 ? ir_cast(&b, OP_FCAST, operands[2], TY_F32) : operands[2];
    bool promotes = unit == UNIT_WARPGROUP && is_fp8(operands[0]->type->scalar) && dot->attr[DOT_PROMOTE_EVERY];

    Op *mma = ir_create(&b, OP_MMA, 3, VALUES(operands[0], operands[1], promotes ? ir_const(&b, sum->type, 0) : sum));
    Value *result = ir_add_result(c, mma, sum->type);
    memcpy(mma->attr, dot->attr, sizeof dot->attr);
    mma->attr[MMA_UNIT] = unit;
    mma->attr[MMA_CORE] = target_is_amd(c->target) ? choose_core(d, dot) : 0;
    const MatrixCore *core = matrix_core_of(mma);
    int thread_bits = thread_bits_in(c, dot->parent);
    mma->layout = core ? core_layout(d, sum->type, core, thread_bits) : result_layout(d, sum->type, unit, thread_bits);
    mma->attr[MMA_K_RUN] = core ? core_k_run(c, mma, core) : 0;
    if (core && halves(c, mma))
        mma->attr[MMA_K_RUN] = HALVED_RUN;
    bool in_registers[2] = {stays_in_registers(d, mma, 0), stays_in_registers(d, mma, 1)};
    if (!core || !in_registers[0])
        mma->attr[MMA_K_RUN] = core ? core_k_run(c, mma, core) : k_run_of(mma, in_registers);
    for (int side = 0; side < 2; side++)
        if (!in_registers[side])
            mma->operands[side] = in_shared(d, mma, side);
    result = promotes ? ir_binary(&b, OP_FADD, result, sum) : result;
    ir_replace(dot->results[0], ir_cast(&b, OP_FCAST, result, wanted));
    ir_remove(dot);
    static const char *const units[] = {"multiply-add, without tensor cores", "mma.sync", "wgmma"};
    compile_remark(c, dot->loc, "dot: %s", core ? core->name : units[unit]);
}

void pass_dots(Compile *c) {
    Dots d = {.c = c};
    OpList dots = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_DOT) {
            PUSH(&c->s, dots, op);
            d.chained |= origins_of(op->operands[0]).product;
        }
    for (int i = 0; i < dots.count; i++)
        lower_dot(&d, dots.at[i]);
}
