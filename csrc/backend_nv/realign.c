/* Realigned loads and stores. A thread's 16 bytes straddle two aligned vectors of memory.
 *
 * A load reads the two aligned pieces of 8 bytes from its first byte on, then just what is left, and shifts. So it
 * never passes its last byte, which may be the last of an allocation. A store must write no other byte: each thread
 * gets its successor's 16 bytes through shared memory and writes the aligned vector that the two share, if both are
 * wholly live. All else goes element by element, behind a branch that few warps take. */
#include "backend_nv/access.h"
#include "lower/arithmetic.h"
#include "passes/coalesce.h"

enum { WORDS = VECTOR_BYTES / 4, LOADED_BYTES = 8, COVERING_WORDS = WORDS + LOADED_BYTES / 4 };

/* The 16 bytes that start `shift % 8` bytes into the words. `end`, if given, holds the last `shift % 4` of them. */
static void funnel(Emit *e, const Reg words[COVERING_WORDS], Reg end, Reg shift, Reg out[WORDS]) {
    Reg moved[WORDS + 1], moves = test_int(e, LLVMIntNE, with_int(e, LLVMAnd, shift, 4), 0);
    for (int k = 0; k < WORDS; k++)
        moved[k] = choose(e, moves, words[k + 1], words[k]);
    moved[WORDS] = end ? end : choose(e, moves, words[WORDS + 1], words[WORDS]);
    for (int k = 0; k < WORDS; k++)
        out[k] = emit_intrinsic(e, "llvm.fshr", 3, REGS(moved[k + 1], moved[k], with_int(e, LLVMShl, shift, 3)));
}

/* LLVM would compute the low bits of a loop's addresses all over again, in 32 bits. */
static Reg low_address_bits(const Access *a, Reg pointer) {
    Emit *e = a->e;
    if (access_in_producer(a))
        return emit_asm(e, "cvt.u32.u64 $0, $1;", "=r,l", e->i32, 1, &pointer, false);
    return resize(e, emit_bitcast(e, pointer, e->i64), e->i32, false);
}

/* The aligned unit that holds the byte `ahead` of the place. */
static Place aligned(Emit *e, Place place, int ahead, int unit) {
    Reg address = with_int(e, LLVMAdd, emit_bitcast(e, place.pointer, e->i64), ahead % unit);
    return (Place){emit_bitcast(e, with_int(e, LLVMAnd, address, -unit), e->global_ptr),
                   place.distance + ahead / unit * unit, true};
}

/* One vector of a thread. */
typedef struct Piece {
    int first; /* element */
    Coverage coverage;
    Reg words[COVERING_WORDS];
} Piece;

static LLVMBasicBlockRef begin_branch(const Access *a, Reg condition) {
    LLVMBasicBlockRef end = emit_if(a->e, condition);
    lower_enter(a->l);
    return end;
}

static void end_branch(const Access *a, LLVMBasicBlockRef end) {
    lower_leave(a->l);
    emit_end_if(a->e, end);
}

/* ---- Loads ---- */

static Reg is_partial(const Access *a, const Piece *piece) {
    Coverage coverage = piece->coverage;
    return coverage.all == coverage.any ? LLVMConstNull(a->e->i1)
                                        : access_both(a, coverage.any, LLVMBuildNot(a->e->b, coverage.all, ""));
}

/* Ends a branch from the block `from`, before which the pieces were `before`. */
static void join_branch(const Access *a, LLVMBasicBlockRef from, LLVMBasicBlockRef end, const Piece *before,
                        Piece *pieces, int count) {
    LLVMBasicBlockRef inside = LLVMGetInsertBlock(a->e->b);
    end_branch(a, end);
    for (int v = 0; v < count; v++)
        for (int k = 0; k < WORDS; k++) {
            Reg changed = pieces[v].words[k];
            pieces[v].words[k] = emit_phi(a->e, before[v].words[k], from);
            emit_incoming(pieces[v].words[k], changed, inside);
        }
}

static void load_if_partial(const Access *a, Piece *piece) {
    Piece before = *piece;
    Reg elements[VECTOR_BYTES], part[WORDS], partial = is_partial(a, piece);
    LLVMBasicBlockRef from = LLVMGetInsertBlock(a->e->b), end = begin_branch(a, partial);
    for (int i = 0; i < a->vector; i++) {
        int element = piece->first + i;
        access_pack(a, ACCESS_VALUE, element, 1, part);
        access_transfer(a, access_place(a, element), 1, access_operand(a, ACCESS_MASK, element), part);
        access_unpack(a, 1, part, &elements[i]);
    }
    access_pack_elements(a, a->vector, elements, piece->words);
    join_branch(a, from, end, &before, piece, 1);
}

static void load_partial(const Access *a, Piece *pieces, int count) {
    Reg any = is_partial(a, &pieces[0]);
    for (int v = 1; v < count; v++)
        any = binary(a->e, LLVMOr, any, is_partial(a, &pieces[v]));
    if (LLVMIsNull(any))
        return;
    const Piece *before = tp_copy(&a->l->c->s, pieces, sizeof *pieces * (size_t)count);
    LLVMBasicBlockRef from = LLVMGetInsertBlock(a->e->b), end = begin_branch(a, any);
    for (int v = 0; v < count; v++)
        load_if_partial(a, &pieces[v]);
    join_branch(a, from, end, before, pieces, count);
}

static Reg load_small(const Access *a, Place place, int bytes, Reg predicate) {
    Reg word = LLVMConstNull(bytes == 4 || access_in_producer(a) ? a->e->i32 : a->e->i16);
    place.overhangs = false;
    access_transfer(a, place, bytes / a->bytes, predicate, &word);
    return resize(a->e, word, a->e->i32, false);
}

/* What follows the two pieces: a whole word if there is one, and the bytes after the last whole word. */
static void load_tail(const Access *a, Place place, Piece *piece) {
    Emit *e = a->e;
    Reg shift = low_address_bits(a, place.pointer), live = piece->coverage.all;
    Reg has_word = access_both(a, live, test_int(e, LLVMIntNE, with_int(e, LLVMAnd, shift, 4), 0));
    piece->words[WORDS] = load_small(a, aligned(e, place, VECTOR_BYTES, LOADED_BYTES), 4, has_word);
    Reg last = load_small(a, (Place){place.pointer, place.distance + VECTOR_BYTES - a->bytes, false}, a->bytes, live);
    if (a->bytes == 1) {
        Reg pair_bytes = with_int(e, LLVMAnd, shift, 2);
        Reg has_pair = access_both(a, live, test_int(e, LLVMIntNE, pair_bytes, 0));
        last = binary(e, LLVMShl, last, with_int(e, LLVMShl, pair_bytes, 3));
        last = binary(e, LLVMOr, last, load_small(a, aligned(e, place, VECTOR_BYTES, 4), 2, has_pair));
    }
    piece->words[WORDS + 1] = last;
}

static void load(const Access *a, Piece *pieces, int count) {
    Emit *e = a->e;
    for (Piece *piece = pieces; piece < pieces + count; piece++) {
        Place place = access_place(a, piece->first);
        access_pack(a, ACCESS_VALUE, piece->first, a->vector, piece->words);
        for (int part = 0; part < 2; part++)
            access_transfer(a, aligned(e, place, part * LOADED_BYTES, LOADED_BYTES), LOADED_BYTES / a->bytes,
                            piece->coverage.all, &piece->words[part * LOADED_BYTES / 4]);
        load_tail(a, place, piece);
    }
    load_partial(a, pieces, count);
    Reg *elements = NEW_ARRAY(&a->l->c->s, Reg, a->count), words[WORDS];
    for (const Piece *piece = pieces; piece < pieces + count; piece++) {
        Reg shift = low_address_bits(a, access_place(a, piece->first).pointer);
        funnel(e, piece->words, piece->words[WORDS + 1], choose(e, piece->coverage.all, shift, emit_i32(e, 0)), words);
        access_unpack(a, a->vector, words, elements + piece->first);
    }
    access_define(a, elements);
}

/* ---- Stores ---- */

/* Numbers the vectors so that those of a run are consecutive. */
static uint32_t vector_number(const Access *a, uint32_t index) {
    const Type *type = a->op->operands[ACCESS_VALUE]->type;
    int axis = (int)a->op->attr[ATTR_AXIS], shift = type_axis_shift(type, axis);
    uint32_t on_axis = type_axis_mask(type, axis), below = (1U << shift) - 1;
    uint32_t axis_last =
        (index & on_axis) >> shift | (index & below) << type_axis_bits(type, axis) | (index & ~(on_axis | below));
    return axis_last / (uint32_t)a->vector;
}

/* Points `skipped + more` bytes into a thread's vector in shared memory. */
static Reg shared_words(const Access *a, Reg own_number, int number, Reg skipped, int more) {
    Reg own = binary(a->e, LLVMAdd, with_int(a->e, LLVMMul, own_number, VECTOR_BYTES), skipped);
    return lower_shared_pointer(a->l, own, a->op->shared_offset + number * VECTOR_BYTES + more);
}

static void read_words(Emit *e, Reg pointer, int count, Reg *words) {
    Reg vector = LLVMBuildLoad2(e->b, LLVMVectorType(e->i32, (unsigned)count), pointer, "");
    for (int k = 0; k < count; k++)
        words[k] = LLVMBuildExtractElement(e->b, vector, emit_i32(e, k), "");
}

static Reg shared_flag(const Access *a, Reg own_number, int number) {
    int vectors = (int)(type_elements(a->op->operands[ACCESS_VALUE]->type) / a->vector);
    return lower_shared_pointer(a->l, own_number, a->op->shared_offset + (vectors + 1) * VECTOR_BYTES + 1 + number);
}

/* Whether the neighbour on that side is in the same run and wholly live. */
static Reg neighbour_is_whole(const Access *a, Reg own_number, int number, int side) {
    Emit *e = a->e;
    int64_t last = a->op->attr[ATTR_RUN] / a->vector - 1;
    Reg in_run = with_int(e, LLVMAnd, with_int(e, LLVMOr, own_number, number), last);
    Reg exists = test_int(e, LLVMIntNE, in_run, side > 0 ? last : 0);
    if (ir_is_const(a->op->operands[ACCESS_MASK], 1))
        return exists;
    Reg flag = LLVMBuildLoad2(e->b, e->i8, shared_flag(a, own_number, number + side), "");
    return choose(e, exists, test_int(e, LLVMIntNE, flag, 0), LLVMConstNull(e->i1));
}

/* Stores the live elements from byte `begin` up to byte `end`. */
static void store_one_by_one(const Access *a, const Piece *piece, Reg begin, Reg end) {
    Emit *e = a->e;
    Reg elements[VECTOR_BYTES], part[WORDS];
    access_unpack(a, a->vector, piece->words, elements);
    for (int i = 0; i < a->vector; i++) {
        Reg left = binary(e, LLVMAnd, test_int(e, LLVMIntULE, begin, (int64_t)i * a->bytes),
                          test_int(e, LLVMIntUGT, end, (int64_t)i * a->bytes));
        access_pack_elements(a, 1, &elements[i], part);
        access_transfer(a, access_place(a, piece->first + i), 1,
                        access_both(a, left, access_operand(a, ACCESS_MASK, piece->first + i)), part);
    }
}

/* LLVM moves the arithmetic that only the stored value needs behind the branch. */
static void pass_on(const Access *a, const Piece *piece, Reg own_number) {
    Emit *e = a->e;
    int number = (int)vector_number(a, a->offsets[piece->first]);
    if (!ir_is_const(a->op->operands[ACCESS_MASK], 1))
        LLVMBuildStore(e->b, resize(e, piece->coverage.all, e->i8, false), shared_flag(a, own_number, number));
    LLVMBasicBlockRef dead = begin_branch(a, piece->coverage.any);
    Reg vector = LLVMGetPoison(LLVMVectorType(e->i32, WORDS)), words[WORDS];
    access_pack(a, ACCESS_VALUE, piece->first, a->vector, words);
    for (int k = 0; k < WORDS; k++)
        vector = LLVMBuildInsertElement(e->b, vector, words[k], emit_i32(e, k), "");
    LLVMBuildStore(e->b, vector, shared_words(a, own_number, number, emit_i32(e, 0), 0));
    end_branch(a, dead);
}

static void store_piece(const Access *a, Piece *piece, Reg own_number) {
    Emit *e = a->e;
    int number = (int)vector_number(a, a->offsets[piece->first]);
    Place place = access_place(a, piece->first), shared = aligned(e, place, VECTOR_BYTES - 1, VECTOR_BYTES);
    Reg head = with_int(e, LLVMAnd, LLVMBuildNeg(e->b, low_address_bits(a, place.pointer), ""), VECTOR_BYTES - 1);
    LLVMBasicBlockRef dead = begin_branch(a, piece->coverage.any);
    for (int k = 0; k < COVERING_WORDS; k += LOADED_BYTES / 4)
        read_words(e, shared_words(a, own_number, number, with_int(e, LLVMAnd, head, LOADED_BYTES), 4 * k),
                   LOADED_BYTES / 4, &piece->words[k]);
    Reg head_stored = access_both(a, piece->coverage.all, neighbour_is_whole(a, own_number, number, -1));
    Reg tail_stored = access_both(a, piece->coverage.all, neighbour_is_whole(a, own_number, number, 1));
    Reg words[WORDS];
    funnel(e, piece->words, NULL, head, words);
    access_transfer(a, shared, a->vector, tail_stored, words);
    LLVMBasicBlockRef done = begin_branch(a, LLVMBuildNot(e->b, binary(e, LLVMAnd, head_stored, tail_stored), ""));
    read_words(e, shared_words(a, own_number, number, emit_i32(e, 0), 0), WORDS, piece->words);
    store_one_by_one(a, piece, choose(e, head_stored, head, emit_i32(e, 0)),
                     choose(e, tail_stored, head, emit_i32(e, VECTOR_BYTES)));
    end_branch(a, done);
    end_branch(a, dead);
}

static void store(const Access *a, Piece *pieces, int count) {
    uint32_t basis[MAX_THREAD_BITS] = {0};
    for (int t = 0; t < a->op->layout->thread_bits; t++)
        basis[t] = vector_number(a, a->op->layout->thread[t]);
    Reg own_number = lower_thread_linear(a->l, basis);
    for (int v = 0; v < count; v++)
        pass_on(a, &pieces[v], own_number);
    a->l->backend->barrier(a->l);
    for (int v = 0; v < count; v++)
        store_piece(a, &pieces[v], own_number);
}

void access_realigned(const Access *a) {
    int count = a->count / a->vector;
    Piece *pieces = NEW_ARRAY(&a->l->c->s, Piece, count);
    for (int v = 0; v < count; v++)
        pieces[v] = (Piece){.first = v * a->vector, .coverage = access_coverage(a, v * a->vector)};
    (a->op->code == OP_LOAD ? load : store)(a, pieces, count);
}
