/* Changes of layout: by selects, by shuffles, or through scratch. */
#include "lower/exchange.h"

/* ---- Inside a warp ---- */

/* For each subset of `mask`, the words that hold the elements which travel together. */
typedef struct Parcels {
    uint32_t mask;
    int words;
    Reg *at;
} Parcels;

static Parcels parcels_new(Lower *l, uint32_t mask, int words) {
    return (Parcels){mask, words, NEW_ARRAY(&l->c->s, Reg, subset_count(mask) * words)};
}

static Reg *parcel(const Parcels *parcels, uint32_t offset) {
    return &parcels->at[(ptrdiff_t)subset_number(parcels->mask, offset) * parcels->words];
}

/* Parcels that differ in `bit` change places in the threads in which the thread bit `selector` is set. */
static void swap_parcels(Lower *l, Parcels *parcels, uint32_t bit, uint32_t selector) {
    Reg stay = thread_matches(l, selector, 0);
    for (int n = 0; n < subset_count(parcels->mask & ~bit); n++) {
        uint32_t offset = subset_at(parcels->mask & ~bit, n);
        Reg *low = parcel(parcels, offset), *high = parcel(parcels, offset | bit);
        for (int w = 0; w < parcels->words; w++) {
            Reg x = low[w], y = high[w];
            low[w] = LLVMBuildSelect(l->e.b, stay, x, y, "");
            high[w] = LLVMBuildSelect(l->e.b, stay, y, x, "");
        }
    }
}

/* In a trade, a sender with lane bit y offers register y ^ k in round k, and a receiver with lane bit x reads the
 * sender with y = x ^ k. So every lane sends one word and gets one that it needs, in every round. */
static Parcels shuffle_parcels(Lower *l, const Shuffling *plan, Parcels sent, const Layout *from, const Layout *to) {
    Emit *e = &l->e;
    for (int i = 0; i < plan->trade_count; i++)
        swap_parcels(l, &sent, plan->trades[i].sent, layout_selectors(from, plan->trades[i].received));
    Parcels received = parcels_new(l, to->register_mask & ~plan->packed, sent.words);
    Reg source = plan->own_lane ? NULL : lower_thread_linear(l, plan->source);
    for (int n = 0; n < subset_count(received.mask); n++) {
        uint32_t offset = subset_at(received.mask, n), lanes = layout_selectors(from, offset), offered = offset;
        for (int i = 0; i < plan->trade_count; i++)
            offered |= offset & plan->trades[i].received ? plan->trades[i].sent : 0;
        for (int w = 0; w < sent.words; w++) {
            Reg word = parcel(&sent, offered)[w];
            if (source)
                word = l->backend->shuffle(l, word, LLVMBuildXor(e->b, source, emit_i32(e, lanes), ""));
            else if (lanes)
                word = l->backend->shuffle_xor(l, word, (int)lanes);
            parcel(&received, offset)[w] = word;
        }
    }
    for (int i = 0; i < plan->trade_count; i++)
        swap_parcels(l, &received, plan->trades[i].received, layout_selectors(to, plan->trades[i].sent));
    return received;
}

static void shuffle_operand(const Held *from, const Held *to, int operand) {
    Lower *l = from->l;
    Scalar scalar = from->op->operands[operand]->type->scalar;
    Shuffling plan = plan_shuffling(l->c->target, scalar_bytes(scalar), &from->layout, &to->layout);
    int count = subset_count(plan.packed);
    Reg elements[4];
    Parcels sent = parcels_new(l, from->layout.register_mask & ~plan.packed, word_count(scalar, count));
    for (int n = 0; n < subset_count(sent.mask); n++) {
        uint32_t offset = subset_at(sent.mask, n);
        for (int i = 0; i < count; i++)
            elements[i] = from->of[operand][layout_register_at(&from->layout, offset | subset_at(plan.packed, i))];
        words_pack(l, scalar, count, elements, parcel(&sent, offset));
    }
    Parcels received = shuffle_parcels(l, &plan, sent, &from->layout, &to->layout);
    for (int n = 0; n < subset_count(received.mask); n++) {
        uint32_t offset = subset_at(received.mask, n);
        words_unpack(l, scalar, count, parcel(&received, offset), elements);
        for (int i = 0; i < count; i++)
            to->of[operand][layout_register_at(&to->layout, offset | subset_at(plan.packed, i))] = elements[i];
    }
}

Held held_convert_in_warp(const Held *held, const Layout *to) {
    Lower *l = held->l;
    Shuffling plan = plan_shuffling(l->c->target, 4, &held->layout, to);
    if (!plan.possible)
        INTERNAL_ERROR(l->c, held->op->loc, "this change of layout needs more than shuffles");
    /* Once the senders have picked, they are in a layout from which there is nothing left to pick. */
    Held from = *held;
    for (int t = 0; t < to->thread_bits; t++)
        if (plan.picked[t]) {
            Held low = held_slice(&from, plan.picked[t], 0), high = held_slice(&from, plan.picked[t], ~0U);
            from = held_select(thread_matches(l, 1U << t, 0), &low, &high);
            from.layout.thread[t] = plan.picked[t];
        }
    if (plan.own_lane && from.layout.register_mask == to->register_mask) {
        from.layout = *to;
        return from;
    }
    Held result = held_new(held, to);
    for (int i = 0; i < held->op->operand_count; i++)
        shuffle_operand(&from, &result, i);
    return result;
}

/* ---- Through scratch ---- */

Held held_stage(const Held *held, const Layout *to, int start, uint32_t holder, uint32_t flips) {
    Lower *l = held->l;
    const Op *op = held->op;
    Staging staging = plan_staging(op, &held->layout, to);
    SharedTile *tiles = NEW_ARRAY(&l->c->s, SharedTile, op->operand_count);
    Reg *bases = NEW_ARRAY(&l->c->s, Reg, op->operand_count);
    for (int i = 0, offset = op->shared_offset + start; i < op->operand_count; i++) {
        tiles[i] = staging_tile(l->c->target, &staging, op->operands[i]->type, NULL);
        bases[i] = emit_i32(&l->e, offset);
        offset += staging_operand_bytes(&staging, op->operands[i]->type);
    }
    Held result = held_new(held, to), received = held_new(held, &staging.to);
    for (int n = 0; n < subset_count(staging.rounds); n++) {
        uint32_t round = subset_at(staging.rounds, n);
        Held sent = held_slice(held, staging.rounds & held->layout.register_mask, round);
        if (n)
            l->backend->barrier(l);
        for (int i = 0; i < op->operand_count; i++) {
            const Type *type = op->operands[i]->type;
            if (held_constant(held, i))
                continue;
            shared_store_tile(l, type->scalar, &staging.from, sent.of[i], &tiles[i], bases[i],
                              layout_pair_bit(&staging.from, type), holder | layout_selectors(&held->layout, round));
        }
        l->backend->barrier(l);
        for (int i = 0; i < op->operand_count; i++) {
            const Type *type = op->operands[i]->type;
            SharedTile tile = tiles[i];
            tile.origin = bitmap_apply(&tile.bytes, flips);
            received.of[i] =
                shared_load_tile(l, type->scalar, &staging.to, &tile, bases[i], layout_pair_bit(&staging.to, type));
        }
        held_insert(&result, round, &received);
    }
    held_keep_constants(&result, held);
    return result;
}

void lower_convert(Lower *l, Op *op) {
    const Layout *from = op->operands[0]->layout, *to = op->results[0]->layout;
    Held held = held_operands(l, op, from ? from : to);
    if (from && convert_by_shuffles(l->c->target, op->results[0]->type, from, to))
        held = held_convert_in_warp(&held, to);
    else if (from)
        held = held_stage(&held, to, 0, 0, 0);
    held_define_results(&held);
}
