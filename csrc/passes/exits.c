/* Turns early returns and `continue`s into nested ifs: where a branch ends as the region around it does, the rest of
 * that region moves into the other branch. A function's block, the kernel and a loop's body are then left with the one
 * terminator at their end. An exit from inside a loop stays. */
#include "passes/passes.h"

enum { MAX_NESTED = 32 }; /* early exits of one region; each adds a level */

/* Whether both go to the same place. */
static bool ends_alike(const Op *a, const Op *b) {
    return a->code == b->code && a->target == b->target;
}

typedef struct Found {
    OpList exits;
    bool beyond_ifs; /* one lies in a loop or block */
} Found;

static void find_exits(Compile *c, const Region *region, const Op *like, bool beyond_ifs, Found *found) {
    FOR_OPS (op, region) {
        if (ends_alike(op, like)) {
            PUSH(&c->s, found->exits, op);
            found->beyond_ifs |= beyond_ifs;
        }
        for (int r = 0; r < op->region_count; r++)
            find_exits(c, op->regions[r], like, beyond_ifs || op->code != OP_IF, found);
    }
}

static Found exits_in(Compile *c, const Op *branch, const Op *like) {
    Found found = {0};
    for (int r = 0; r < branch->region_count; r++)
        find_exits(c, branch->regions[r], like, false, &found);
    return found;
}

static void add_zeros(Compile *c, Op *exit, Value *const *like, int count) {
    Builder b = ir_before(c, exit);
    for (int i = 0; i < count; i++)
        ir_add_operand(c, exit, ir_const(&b, like[i]->type, 0));
}

/* For exits that lie deeper than the end of a branch. They leave the `if` instead, with a flag and their operands as
 * further results; a new `if` after it, which is returned, takes the exit. */
static Op *raise_exits(Compile *c, Op *branch, const Op *end, OpList early) {
    const Type *flag_type = type_scalar(c, TY_I1);
    OpList plain = exits_in(c, branch, &(Op){.code = OP_EXIT, .target = branch}).exits;
    int own = branch->result_count;
    Value *flag = ir_add_result(c, branch, flag_type);
    for (int i = 0; i < end->operand_count; i++)
        ir_add_result(c, branch, end->operands[i]->type);
    for (int i = 0; i < plain.count; i++)
        add_zeros(c, plain.at[i], branch->results + own, branch->result_count - own);
    for (int i = 0; i < early.count; i++) {
        Builder b = ir_before(c, early.at[i]);
        Op *exit = ir_exit(&b, OP_EXIT, branch, 0, NULL);
        add_zeros(c, exit, branch->results, own);
        b = ir_before(c, exit);
        ir_add_operand(c, exit, ir_const(&b, flag_type, 1));
        for (int k = 0; k < end->operand_count; k++)
            ir_add_operand(c, exit, early.at[i]->operands[k]);
        ir_remove(early.at[i]);
    }
    Builder after = ir_after(c, branch);
    Op *check = ir_create(&after, OP_IF, 1, &flag);
    Builder yes = ir_at_end(c, check->regions[0]), no = ir_at_end(c, check->regions[1]);
    ir_exit(&yes, end->code, end->target, end->operand_count, branch->results + own + 1);
    ir_exit(&no, OP_EXIT, check, 0, NULL);
    return check;
}

static void move_rest_into(Compile *c, Op *branch, Region *open, Op *end) {
    for (int i = 0; i < branch->result_count; i++)
        ir_replace(branch->results[i], open->last->operands[i]);
    ir_remove(open->last);
    Builder b = ir_at_end(c, open);
    while (branch->next != end)
        ir_move(&b, branch->next);
    ir_exit(&b, end->code, end->target, end->operand_count, end->operands);
}

static bool nest_rest(Compile *c, Op *branch, Op *end) {
    bool first_ends = ends_alike(branch->regions[0]->last, end);
    Region *other = branch->regions[first_ends];
    if (!ends_alike(branch->regions[!first_ends]->last, end))
        return false;
    bool falls_through = other->last->target == branch;
    if (!(falls_through || ends_alike(other->last, end)) ||
        exits_in(c, branch, &(Op){.code = OP_EXIT, .target = branch}).exits.count != falls_through)
        return false;
    if (falls_through)
        move_rest_into(c, branch, other, end);
    while (branch->next != end)
        ir_remove(branch->next);
    branch->result_count = 0;
    for (int i = 0; i < end->operand_count; i++)
        end->operands[i] = ir_add_result(c, branch, end->operands[i]->type);
    for (int r = 0; r < 2; r++) {
        branch->regions[r]->last->code = OP_EXIT;
        branch->regions[r]->last->target = branch;
    }
    return true;
}

static bool needs_raising(const Op *branch, const Op *end, Found found) {
    for (int i = 0; i < found.exits.count && !found.beyond_ifs; i++) {
        Op *exit = found.exits.at[i];
        const Region *side = branch->regions[!ir_ancestor_in(branch->regions[0], exit)];
        if (!ends_alike(side->last, end))
            return true;
    }
    return false;
}

/* Backwards, so that what moves into a branch is done already. */
static void visit(Compile *c, Region *region) {
    Op *end = region->last;
    int nested = 0;
    for (Op *op = end->prev; op; op = op->prev) {
        Op *branch = op->code == OP_IF && nested < MAX_NESTED ? op : NULL;
        if (branch) {
            Found found = exits_in(c, branch, end);
            if (needs_raising(branch, end, found))
                branch = raise_exits(c, branch, end, found.exits);
        }
        for (int r = 0; r < op->region_count; r++)
            visit(c, op->regions[r]);
        nested += branch && nest_rest(c, branch, end);
    }
}

void pass_exits(Compile *c) {
    if (c->stage == STAGE_TILES)
        visit(c, c->kernel->regions[0]);
}
