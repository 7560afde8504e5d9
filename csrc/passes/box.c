/* Finds the tensor map and coordinates with which TMA does an ordinary access: one whose address is
 * origin + row * stride + column * element, and whose mask is a conjunction of bounds on each axis and of conditions
 * that hold for the whole tile. The stride must follow from the arguments. There are two forms of map.
 *
 * With extents (FEATURE_EXTENTS): the host knows the base and the bounds, so the map describes the tensor itself.
 * What else moves the origin, such as a batch, gets an axis of its own whose box is 1.
 *
 * A window (FEATURE_WINDOWS) needs nothing but the stride. The first two extents are the tile's own, and a coordinate
 * is that extent less the number of valid elements, so the hardware's bound check is the mask. Two more axes, with
 * strides of 16 and 2^34 bytes, then reach the true address from a pointer argument; addresses wrap at 64 bits.
 *
 * Two things that the hardware does bind both forms. A load that is out of bounds may touch the base, so that must be
 * memory. And a store writes whole units of 16 bytes, even past the innermost extent.
 *
 * If an i32 index wraps between two neighbours of a tile, the program's addresses are 2^32 elements apart, less a
 * stride, and the box's are not. So the two agree for every program that stays inside a smaller allocation. */
#include "passes/affine.h"
#include "passes/coalesce.h"
#include "passes/fact.h"

enum { MOST_CONDITIONS = 16, MOST_BOX = 256, ALIGNMENT_BITS = 4 };
/* An extent that stands for no bound, and a coordinate beyond all extents that leaves room for the tile's boxes. */
enum { UNBOUNDED = INT32_MAX - (1 << (MAX_TILE_BITS + 1)) + 1 };
enum { WINDOW_BITS = 30 }; /* of each half of a distance in units of 16 bytes */

/* One operand of the mask's conjunction. */
typedef struct Condition {
    Value *value;
    bool uniform; /* over the tile */
    /* If it is `small < big + or_equal` and moves along one axis by one for each element: */
    int axis; /* else -1 */
    bool upper, or_equal;
    Value *small, *big;
    const Poly *slack; /* big + or_equal - small, at the first element */
    const Poly *index; /* `small` at the first element, if that is what moves; else 0 */
} Condition;

typedef struct Search {
    Compile *c;
    Session *s;
    Facts *facts;
    Op *access;
    int bytes, inner, outer, size[2];
    Guards guards;
    Sampler sampler;
    Affine affine;
    const Poly *origin, *stride;
    int condition_count;
    Condition conditions[MOST_CONDITIONS];
    TensorMap map;
    Value *coordinates[MAX_MAP_RANK];
    const char *refusal;
} Search;

static bool refuse(Search *search, const char *why) {
    search->refusal = why;
    return false;
}

/* ---- The address ---- */

static bool add_axis(Search *search, const Poly *stride, Feature feature, int *node) {
    Guards *g = &search->guards;
    *node = affine_single(&search->affine, stride, feature);
    /* A stride of 2^31 elements or more may be the product of indices that wrap. */
    return guards_require(g, feature, *node, 0, (int64_t)INT32_MAX * search->bytes) &&
           (affine_zeros(&search->affine, stride) >= ALIGNMENT_BITS ||
            guards_require_multiple(g, feature, *node, VECTOR_BYTES));
}

static bool read_address(Search *search) {
    Session *s = search->s;
    const Poly *address = affine_address(&search->affine, search->access->operands[ACCESS_POINTER]), *rest;
    const Poly *columns = poly_scale(s, poly_unknown(s, INNER), search->bytes);
    search->stride = poly_divide(s, poly_sub(s, address, columns), (Term){1, 1, {OUTER}}, &rest);
    search->origin = rest;
    if (!search->stride || (poly_unknowns(search->stride) | poly_unknowns(rest)) & POSITIONS)
        return refuse(search, "the address is not an origin plus a fixed stride for each axis");
    if (search->outer < 0)
        search->stride = poly_const(s, (int64_t)search->size[INNER] * search->bytes);
    if (!search->stride->count)
        return refuse(search, "all rows have the same address");
    return add_axis(search, search->stride, FEATURE_TMA, &search->map.stride[OUTER]) ||
           refuse(search, "the stride between rows is not a positive number that follows from the arguments");
}

/* ---- The mask ---- */

static void read_bound(Search *search, Condition *condition, const Op *compare, const BitMap *at) {
    Session *s = search->s;
    Predicate predicate = (Predicate)compare->attr[0];
    bool swapped = predicate == CMP_GT || predicate == CMP_GE;
    if (predicate < CMP_LT || predicate > CMP_GE)
        return;
    condition->small = compare->operands[swapped];
    condition->big = compare->operands[!swapped];
    condition->or_equal = predicate == CMP_LE || predicate == CMP_GE;
    const Poly *small = affine_index(&search->affine, condition->small, at);
    const Poly *big = small ? affine_index(&search->affine, condition->big, at) : NULL;
    const Poly *slack = poly_add(s, poly_sub(s, big, small), poly_const(s, condition->or_equal));
    const Poly *moving = poly_with(s, slack, POSITIONS);
    if (!moving || moving->count != 1 || moving->terms[0].degree != 1 ||
        (moving->terms[0].factor != 1 && moving->terms[0].factor != -1) ||
        (poly_unknowns(small) & POSITIONS && poly_unknowns(big) & POSITIONS))
        return;
    condition->axis = moving->terms[0].unknowns[0];
    condition->upper = moving->terms[0].factor < 0;
    condition->slack = poly_without(s, slack, POSITIONS);
    condition->index = poly_unknowns(small) & POSITIONS ? poly_without(s, small, POSITIONS) : poly_const(s, 0);
}

static bool is_repeat(const Search *search, const Condition *condition) {
    for (int i = 0; condition->axis >= 0 && i < search->condition_count; i++) {
        const Condition *earlier = &search->conditions[i];
        if (earlier->axis == condition->axis && earlier->upper == condition->upper &&
            poly_is_const(poly_sub(search->s, earlier->slack, condition->slack), 0))
            return true;
    }
    return false;
}

static bool read_mask(Search *search, Value *mask, const BitMap *at, int *budget) {
    mask = ir_current(mask);
    const Fact *fact = fact_of(search->facts, mask);
    Builder *b = &search->sampler.b;
    Op *op = mask->op;
    if (fact->range.least == 1)
        return true;
    if (--*budget < 0 || search->condition_count == MOST_CONDITIONS)
        return refuse(search, "the mask has too many parts");
    if (op && mask->type->rank && op_is(op, VIEW)) {
        BitMap inner = bitmap_through(at, op);
        return read_mask(search, op->operands[0], &inner, budget);
    }
    if (value_from(mask, OP_HINT))
        return read_mask(search, op->operands[0], at, budget);
    if (value_from(mask, OP_AND) && mask->type->rank)
        return read_mask(search, op->operands[0], at, budget) && read_mask(search, op->operands[1], at, budget);
    Condition condition = {.value = mask, .uniform = !(bitmap_image(at) & ~fact_same(fact)), .axis = -1};
    if (value_from(mask, OP_CMP) && bitmap_image(at)) {
        if (op->attr[0] == CMP_ULT && guards_require_natural(&search->guards, FEATURE_SIGNS, op->operands[1])) {
            Value *x = ir_current(op->operands[0]), *above = ir_compare(b, CMP_GE, x, ir_const(b, x->type, 0));
            Value *below = ir_compare(b, CMP_LT, x, ir_current(op->operands[1]));
            if (above != mask && below != mask)
                return read_mask(search, above, at, budget) && read_mask(search, below, at, budget);
        }
        read_bound(search, &condition, op, at);
    }
    if (condition.axis < 0 && !condition.uniform)
        return refuse(search, "the mask is not made of bounds on each axis");
    if (!is_repeat(search, &condition))
        search->conditions[search->condition_count++] = condition;
    return true;
}

static bool read_access(Search *search, Feature against_wraps) {
    Value *mask = search->access->operands[ACCESS_MASK];
    BitMap at = bitmap_identity(type_index_bits(mask->type));
    int budget = 8 * MOST_CONDITIONS;
    search->affine =
        affine_begin(&search->guards, &search->sampler, against_wraps, mask->type, search->inner, search->outer);
    search->condition_count = 0;
    return read_address(search) && read_mask(search, mask, &at, &budget);
}

/* `all` and the condition, as a scalar; NULL if that cannot be had. */
static Value *and_uniform(Search *search, Value *all, const Condition *condition) {
    Value *first = all ? sample_first(&search->sampler, condition->value) : NULL;
    return first ? ir_binary(&search->sampler.b, OP_AND, all, first) : NULL;
}

static Value *always(Search *search) {
    return ir_const(&search->sampler.b, type_scalar(search->c, TY_I1), 1);
}

/* ---- Maps with extents ---- */

/* An axis of the map. Without an extent, nothing is to be cut off at its far end. */
typedef struct Axis {
    const Poly *coordinate, *extent;
    bool cuts_below; /* negative coordinates are meant to be masked */
} Axis;

/* Takes one bound at each end; `all` gains the further ones, which must be uniform. */
static bool bound_axis(Search *search, int which, Axis *axis, Value **all) {
    Session *s = search->s;
    const Condition *ends[2] = {0};
    for (int uniform = 0; uniform < 2; uniform++)
        for (int i = 0; i < search->condition_count; i++) {
            const Condition *condition = &search->conditions[i];
            if (condition->axis != which || condition->uniform != uniform)
                continue;
            if (!ends[condition->upper])
                ends[condition->upper] = condition;
            else if (uniform)
                *all = and_uniform(search, *all, condition);
            else
                return false;
        }
    const Condition *lower = ends[false], *upper = ends[true];
    uint64_t varying = search->affine.varying;
    *axis = (Axis){poly_const(s, 0), NULL, lower};
    if (lower)
        axis->coordinate = poly_sub(s, lower->slack, poly_const(s, 1));
    else if (upper)
        axis->coordinate = poly_sub(s, poly_without(s, upper->index, varying), poly_with(s, upper->slack, varying));
    if (upper)
        axis->extent = poly_add(s, axis->coordinate, upper->slack);
    return axis->coordinate && (!upper || axis->extent);
}

static bool place_axis(Search *search, int which, Axis axis, int size) {
    Guards *g = &search->guards;
    int *extent = &search->map.extent[which];
    bool moves = !poly_is_const(axis.coordinate, 0);
    *extent = axis.extent ? affine_single(&search->affine, axis.extent, FEATURE_EXTENTS)
                          : guards_const(g, moves ? UNBOUNDED : size);
    /* The hardware refuses to write at a negative coordinate. */
    int64_t least = axis.cuts_below && search->access->code == OP_LOAD ? INT32_MIN : 0;
    if (!guards_require(g, FEATURE_EXTENTS, *extent, 1, UNBOUNDED) ||
        !affine_require(&search->affine, axis.coordinate, FEATURE_EXTENTS, least,
                        axis.extent ? INT32_MAX : UNBOUNDED - size))
        return false;
    search->coordinates[which] = affine_build(&search->affine, axis.coordinate, TY_I32);
    return true;
}

static int64_t common_divisor(int64_t x, int64_t y) {
    return y ? common_divisor(y, x % y) : x < 0 ? -x : x;
}

/* Gives the varying terms of `rest` further axes, one for each product of arguments. Returns what is left, or NULL. */
static const Poly *place_batches(Search *search, const Poly *rest) {
    Session *s = search->s;
    uint64_t varying = search->affine.varying;
    for (const Poly *moving; (moving = poly_with(s, rest, varying)) && moving->count;) {
        Term stride = term_keeping(moving->terms[0], ~varying);
        const Poly *group = poly_const(s, 0), *none;
        for (int i = 0; i < moving->count; i++)
            if (term_is_like(term_keeping(moving->terms[i], ~varying), stride)) {
                stride.factor = common_divisor(stride.factor, moving->terms[i].factor);
                group = poly_add(s, group, poly_of_term(s, moving->terms[i]));
            }
        const Poly *step = poly_of_term(s, stride);
        int which = search->map.rank;
        if (which == MAX_MAP_RANK || affine_zeros(&search->affine, step) < ALIGNMENT_BITS ||
            !add_axis(search, step, FEATURE_EXTENTS, &search->map.stride[which]) ||
            !place_axis(search, which, (Axis){poly_divide(s, group, stride, &none), NULL, false}, 1))
            return NULL;
        search->map.box[search->map.rank++] = 1;
        rest = poly_sub(s, rest, group);
    }
    return rest;
}

static const Poly *pointer_in(const Search *search, const Poly *base) {
    for (int i = 0; i < search->affine.count; i++) {
        const Value *root = search->affine.unknowns[i].scalar;
        if (root && root->type->scalar == TY_PTR && poly_unknowns(base) >> i & 1)
            return poly_unknown(search->s, i);
    }
    return base;
}

/* An offset from the pointer argument may lead out of the tensor, if all that is loaded is masked. So a load's map
 * starts at the argument, and the offset is one step along a further axis. */
static bool place_offset(Search *search, const Poly *offset) {
    int which = search->map.rank;
    if (which == MAX_MAP_RANK || !add_axis(search, offset, FEATURE_EXTENTS, &search->map.stride[which]))
        return false;
    search->map.extent[which] = guards_const(&search->guards, 2);
    search->coordinates[which] = ir_i32(&search->sampler.b, 1);
    search->map.box[search->map.rank++] = 1;
    return true;
}

static bool place_base(Search *search, const Poly *base) {
    Guards *g = &search->guards;
    const Poly *offset = base ? poly_sub(search->s, base, pointer_in(search, base)) : NULL;
    if (!affine_require(&search->affine, offset, FEATURE_EXTENTS, 0, INT64_MAX))
        return false;
    if (search->access->code == OP_LOAD && !poly_is_const(offset, 0)) {
        if (!place_offset(search, offset))
            return false;
        base = pointer_in(search, base);
    }
    int node = search->map.base = affine_single(&search->affine, base, FEATURE_EXTENTS);
    return guards_require(g, FEATURE_EXTENTS, node, 1, INT64_MAX) &&
           (affine_zeros(&search->affine, base) >= ALIGNMENT_BITS ||
            guards_require_multiple(g, FEATURE_EXTENTS, node, VECTOR_BYTES));
}

static bool map_with_extents(Search *search) {
    Session *s = search->s;
    Builder *b = &search->sampler.b;
    if (!read_access(search, FEATURE_EXTENTS))
        return false;
    search->refusal = "the bounds or the origin do not follow from the arguments";
    Value *all = always(search);
    for (int i = 0; i < search->condition_count; i++)
        if (search->conditions[i].axis < 0)
            all = and_uniform(search, all, &search->conditions[i]);
    Axis columns, rows;
    if (!bound_axis(search, INNER, &columns, &all) || !bound_axis(search, OUTER, &rows, &all) || !all)
        return false;
    const Poly *across = poly_scale(s, columns.coordinate, search->bytes);
    const Poly *rest = poly_sub(s, poly_sub(s, search->origin, across), poly_mul(s, rows.coordinate, search->stride));
    if (!rows.extent && !rows.cuts_below && search->stride->count == 1 && search->stride->terms[0].factor > 0)
        rows.coordinate = poly_divide(s, rest, search->stride->terms[0], &rest);
    search->map.rank = 2;
    if (!rest || affine_zeros(&search->affine, across) < ALIGNMENT_BITS ||
        !place_axis(search, INNER, columns, search->size[INNER]) ||
        !place_axis(search, OUTER, rows, search->size[OUTER]) || !place_base(search, place_batches(search, rest)))
        return false;
    if (search->access->code != OP_LOAD && search->access->attr[ATTR_MASK_RUN] * search->bytes != VECTOR_BYTES &&
        !guards_require_multiple(&search->guards, FEATURE_TMA_STORE, search->map.extent[INNER],
                                 VECTOR_BYTES / search->bytes))
        return false;
    search->coordinates[OUTER] = ir_select(b, all, search->coordinates[OUTER], ir_i32(b, UNBOUNDED));
    return true;
}

/* ---- Windows ---- */

/* How many of the axis's `size` elements meet an upper bound, as an i32; or NULL. */
static Value *valid_count(Search *search, const Condition *bound, int size) {
    Builder *b = &search->sampler.b;
    Value *small = sample_first(&search->sampler, bound->small), *big = sample_first(&search->sampler, bound->big);
    if (!small || !big)
        return NULL;
    if (scalar_bits(small->type->scalar) < 32) {
        small = ir_resize(b, small, TY_I32);
        big = ir_resize(b, big, TY_I32);
    }
    Value *gap = ir_binary_const(b, OP_UMIN, ir_binary(b, OP_SUB, big, small), size - bound->or_equal);
    Value *count = ir_binary_const(b, OP_ADD, ir_resize(b, gap, TY_I32), bound->or_equal);
    return ir_select(b, ir_compare(b, bound->or_equal ? CMP_LE : CMP_LT, small, big), count, ir_i32(b, 0));
}

/* A halo, such as `index - 1 >= 0`, is meant to be crossed; no guard is tried for it. */
static bool guard_lower_bound(Search *search, const Condition *bound) {
    int64_t offset;
    if (poly_as_const(poly_without(search->s, bound->slack, UINT64_MAX), &offset) && offset < 1)
        return false;
    return affine_require(&search->affine, bound->slack, FEATURE_WRAPS, 1, INT64_MAX);
}

static bool count_valid(Search *search, Value *counts[2]) {
    Builder *b = &search->sampler.b;
    Value *all = always(search);
    for (int axis = INNER; axis <= OUTER; axis++)
        counts[axis] = ir_i32(b, search->size[axis]);
    for (int i = 0; i < search->condition_count && all; i++) {
        const Condition *condition = &search->conditions[i];
        if (condition->uniform) {
            all = and_uniform(search, all, condition);
        } else if (!condition->upper) {
            if (!guard_lower_bound(search, condition))
                return refuse(search, "the mask may cut off the start of an axis");
        } else {
            int size = search->size[condition->axis];
            Value *count = valid_count(search, condition, size), **least = &counts[condition->axis];
            if (count)
                *least = ir_is_const(*least, size) ? count : ir_binary(b, OP_UMIN, *least, count);
            all = count ? all : NULL;
        }
    }
    if (all)
        counts[OUTER] = ir_select(b, all, counts[OUTER], ir_i32(b, 0));
    return all || refuse(search, "the mask depends on a loaded tile");
}

/* The pointer argument that the address derives from, or else the first. */
static Value *window_anchor(const Search *search) {
    const Region *body = search->c->kernel->regions[0];
    for (int i = 0; i < search->affine.count; i++) {
        Value *root = search->affine.unknowns[i].scalar;
        if (root && root->type->scalar == TY_PTR && root->region == body)
            return root;
    }
    for (int i = 0; i < body->arg_count; i++)
        if (body->args[i]->type->scalar == TY_PTR)
            return body->args[i];
    return NULL;
}

static Value *in_units(Builder *b, Value *pointer) {
    return ir_binary_const(b, OP_LSHR, ir_cast(b, OP_BITCAST, pointer, TY_I64), ALIGNMENT_BITS);
}

static bool map_window(Search *search) {
    Builder *b = &search->sampler.b;
    Guards *g = &search->guards;
    Value *counts[2], **coordinates = search->coordinates;
    if (!read_access(search, 0) || !count_valid(search, counts))
        return false;
    if (search->access->attr[ATTR_MASK_RUN] * search->bytes != VECTOR_BYTES)
        return refuse(search, "the mask may end a row inside 16 bytes");
    Value *origin = sample_first(&search->sampler, search->access->operands[ACCESS_POINTER]);
    Value *anchor = window_anchor(search);
    int base = anchor ? guards_value(g, anchor) : NO_NODE;
    if (!origin || !guards_require(g, FEATURE_WINDOWS, base, VECTOR_BYTES, INT64_MAX))
        return refuse(search, "the origin depends on a loaded tile");
    /* One bound may end inside 16 bytes where another masks everything. */
    counts[INNER] = ir_binary_const(b, OP_AND, counts[INNER], -(VECTOR_BYTES / search->bytes));
    for (int axis = INNER; axis <= OUTER; axis++) {
        search->map.extent[axis] = guards_const(g, search->size[axis]);
        coordinates[axis] = ir_binary(b, OP_SUB, ir_i32(b, search->size[axis]), counts[axis]);
    }
    /* In units of 16 bytes, where the stride fits an i32 and the product takes one instruction. */
    Value *units = ir_binary_const(b, OP_LSHR, affine_build(&search->affine, search->stride, TY_I64), ALIGNMENT_BITS);
    Value *rows = ir_binary(b, OP_MUL, ir_cast(b, OP_ZEXT, coordinates[OUTER], TY_I64),
                            ir_cast(b, OP_ZEXT, ir_resize(b, units, TY_I32), TY_I64));
    Value *columns =
        ir_binary_const(b, OP_LSHR, coordinates[INNER], log2_ceil((uint64_t)(VECTOR_BYTES / search->bytes)));
    Value *start = ir_binary(b, OP_SUB, in_units(b, origin), in_units(b, anchor));
    start = ir_binary(b, OP_SUB, start, ir_binary(b, OP_ADD, rows, ir_cast(b, OP_ZEXT, columns, TY_I64)));
    Value *halves[2] = {start, ir_binary_const(b, OP_LSHR, start, WINDOW_BITS)};
    for (int half = 0; half < 2; half++) {
        coordinates[2 + half] = ir_binary_const(b, OP_AND, ir_resize(b, halves[half], TY_I32), (1 << WINDOW_BITS) - 1);
        search->map.extent[2 + half] = guards_const(g, 1 << WINDOW_BITS);
        search->map.stride[2 + half] = guards_const(g, (int64_t)VECTOR_BYTES << half * WINDOW_BITS);
        search->map.box[2 + half] = 1;
    }
    search->map.base = guards_node(g, PLAN_SUB, base, guards_node(g, PLAN_SREM, base, guards_const(g, VECTOR_BYTES)));
    search->map.rank = 4;
    return true;
}

/* ---- Entry ---- */

static bool qualifies(Search *search, int box_inner, int box_outer) {
    const Op *access = search->access;
    const Type *type = access->operands[ACCESS_POINTER]->type;
    if (!search->c->target->tensor_maps || !feature_on(search->c, FEATURE_TMA))
        return refuse(search, "TMA is off, or an argument ruled it out");
    if (access->code == OP_CAS || (access->code == OP_LOAD && access->attr[ATTR_VOLATILE]))
        return refuse(search, "the access is volatile or compares");
    if (access->attr[ATTR_VECTOR] * search->bytes != VECTOR_BYTES)
        return refuse(search, "the rows are not known to be contiguous and aligned to 16 bytes");
    if (access->code == OP_LOAD && !ir_is_const(ir_current(access->operands[ACCESS_VALUE]), 0) &&
        !facts_range(search->facts, access->operands[ACCESS_MASK]).least)
        return refuse(search, "masked elements must read 0");
    for (int axis = 0; axis < type->rank; axis++)
        if (axis != search->inner && type->shape[axis] > 1) {
            if (search->outer >= 0)
                return refuse(search, "the tile has more than two axes");
            search->outer = axis;
        }
    search->size[INNER] = type->shape[search->inner];
    search->size[OUTER] = search->outer < 0 ? 1 : type->shape[search->outer];
    return MAX(box_inner, box_outer) <= MOST_BOX || refuse(search, "a box has at most 256 elements on an axis");
}

static bool enter_map(Search *search, BoxAccess *box) {
    Plan *plan = &search->c->plan;
    const TensorMap *map = &search->map;
    bool complete = map->base != NO_NODE;
    for (int axis = 0; axis < map->rank; axis++)
        complete &= map->extent[axis] != NO_NODE && map->stride[axis] != NO_NODE;
    int index = 0;
    while (index < plan->map_count && memcmp(&plan->maps[index], map, sizeof *map) != 0)
        index++;
    if (!complete || index == MAX_TENSOR_MAPS)
        return refuse(search, "the kernel has too many tensor maps");
    plan->maps[index] = *map;
    plan->map_count = MAX(plan->map_count, index + 1);
    *box = (BoxAccess){.map = index, .rank = map->rank};
    memcpy((void *)box->coordinates, (const void *)search->coordinates, sizeof box->coordinates);
    return true;
}

bool box_access_find(Facts *facts, Op *access, int box_inner, int box_outer, int swizzle, BoxAccess *box,
                     const char **refusal) {
    static const struct {
        Feature feature;
        bool (*find)(Search *);
    } forms[] = {{FEATURE_EXTENTS, map_with_extents}, {FEATURE_WINDOWS, map_window}};
    Compile *c = facts_compile(facts);
    Search search = {.c = c,
                     .s = &c->s,
                     .facts = facts,
                     .access = access,
                     .bytes = access_bytes(access),
                     .inner = (int)access->attr[ATTR_AXIS],
                     .outer = -1,
                     .guards = guards_begin(facts),
                     .sampler = {.b = ir_before(c, access)},
                     .refusal = "both forms of tensor map are off"};
    bool possible = qualifies(&search, box_inner, box_outer);
    for (int i = 0; possible && i < COUNT_OF(forms); i++) {
        search.map = (TensorMap){
            .scalar = access->operands[ACCESS_VALUE]->type->scalar, .swizzle = swizzle, .box = {box_inner, box_outer}};
        if (feature_on(c, forms[i].feature) && forms[i].find(&search) && enter_map(&search, box))
            return true;
        guards_undo(&search.guards);
    }
    *refusal = search.refusal;
    return false;
}
