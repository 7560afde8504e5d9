/* Arranges the operands of AMD's matrix cores in shared memory. No hardware prescribes a swizzle there, so each buffer
 * gets the one that costs its writers and readers the fewest bank conflicts. Needs layouts. */
#include "passes/exchange.h"
#include "passes/passes.h"

enum { BANK_ROW_BITS = 7, ROUNDS = 2 };

typedef struct Use {
    const Value *handle;
    const Layout *layout;
    bool stores;
} Use;
typedef VEC(Use) Uses;

/* False if a product without matrix cores reads the buffer. */
static bool find_uses(Compile *c, const OpList *users, const Value *handle, Uses *uses) {
    for (int i = 0; i < users[handle->id].count; i++) {
        const Op *user = users[handle->id].at[i];
        if (user->code == OP_SHARED_STORE)
            PUSH(&c->s, *uses, (Use){handle, user->layout, true});
        else if (user->code == OP_TRANS ? !find_uses(c, users, user->results[0], uses)
                                        : user->code != OP_MMA || !user->attr[MMA_CORE])
            return false;
        for (int side = 0; user->code == OP_MMA && side < 2; side++)
            if (user->operands[side] == handle)
                PUSH(&c->s, *uses, (Use){handle, dot_operand_layout(c, user, side), false});
    }
    return true;
}

static int cost_of(const Compile *c, const Uses *uses) {
    int cost = 0;
    for (const Use *use = uses->at; use < uses->at + uses->count; use++) {
        SharedTile tile = {scalar_bytes(use->handle->type->scalar), shared_layout(use->handle), 0};
        cost += plan_shared_move(c->target, use->layout, &tile, 0, use->stores).cost;
    }
    return cost;
}

/* One address bit at a time takes the fold that is best beside the others'. */
static void choose_folds(const Compile *c, Op *alloc, const Uses *uses) {
    int64_t *folds = &alloc->attr[ALLOC_FOLDS];
    int bits = log2_ceil((uint64_t)shared_slot_bytes(alloc)) - BANK_ROW_BITS;
    alloc->attr[ALLOC_SWIZZLE] = 0;
    int least = cost_of(c, uses);
    for (int step = 0; step < ROUNDS * bits; step++) {
        int64_t start = *folds, best = start;
        for (int64_t change = 1; change < 1 << FOLD_BITS; change++) {
            *folds = start ^ change << FOLD_BITS * (step % bits);
            int cost = cost_of(c, uses);
            if (cost < least)
                least = cost, best = *folds;
        }
        *folds = best;
    }
}

void pass_banks(Compile *c) {
    const OpList *users = target_is_amd(c->target) ? ir_users(c) : NULL;
    FOR_OPS_DEEP (op, c->kernel) {
        Uses uses = {0};
        if (users && op->code == OP_SHARED_ALLOC && shared_slot_bytes(op) <= c->target->shared_limit &&
            find_uses(c, users, op->results[0], &uses))
            choose_folds(c, op, &uses);
    }
}
