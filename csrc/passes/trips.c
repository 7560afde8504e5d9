/* A producer that makes operands in registers spends most of a trip waiting for its loads. So it takes several trips at
 * once where their data fits: first all their loads, then the rest of each in turn. Carrying loads from trip
 * to trip instead gains nothing, as ptxas gives them one scoreboard and so waits for all of them at once. Needs the
 * roles pass. */
#include "passes/ahead.h"
#include "passes/flow.h"
#include "passes/passes.h"
#include "passes/prepare.h"
#include "passes/residency.h"

enum { MOST_TRIPS = 4 };
enum { REGISTERS_OF_FOUR_WARPS = 72, REGISTERS_OF_EIGHT_WARPS = 40 }; /* for loaded data, in each thread */
enum { LEAST_OTHER_REGISTERS = 32 }; /* of a producer's, for addresses and arithmetic */

static int trips_at_once(const Compile *c, const Op *loop, const Op *roles) {
    int64_t registers = 0, threads = roles->attr[ROLES_WARPS] * 32;
    /* An inner loop is often shorter than a batch of trips, and one warpgroup has no time for the wasted loads. */
    if (threads <= 128 && flow_enclosing_loop(loop))
        return 1;
    FOR_OPS (op, loop->regions[0]) {
        if (op->region_count)
            return 1;
        registers += op->code == OP_LOAD ? load_registers(op) : 0;
    }
    int64_t budget = threads * (threads > 128 ? REGISTERS_OF_EIGHT_WARPS : REGISTERS_OF_FOUR_WARPS);
    return registers ? (int)MIN(budget / registers, c->trip_limit ? c->trip_limit : MOST_TRIPS) : 1;
}

/* Puts the loads, with all that they need, first in the body. Returns the first other op, or NULL if that cannot be. */
static Op *put_loads_first(Compile *c, Op *loop) {
    LoopSlice loads = slice_new(c, loop);
    FOR_OPS (op, loop->regions[0])
        if (op->code == OP_LOAD && !slice_add(&loads, loop, op->results[0], NULL, 0))
            return NULL;
    return slice_move_first(c, &loads, loop);
}

static void take_at_once(Compile *c, Op *loop, int trips) {
    Region *body = loop->regions[0];
    Op *rest = put_loads_first(c, loop);
    OpList ops = {0};
    FOR_OPS (op, body)
        if (op != body->last)
            PUSH(&c->s, ops, op);
    if (!rest || rest == body->last)
        return;
    for (int trip = 1; trip < trips; trip++) {
        Ahead ahead = ahead_by_trips(ir_before(c, rest), loop, trip);
        if (!ahead.exists) /* which is so for all trips or for none */
            return;
        int first_late = 0;
        for (; ops.at[first_late] != rest; first_late++)
            ir_clone(&ahead.b, &ahead.cloner, ops.at[first_late]);
        Builder end = ir_before(c, body->last);
        Op *later = ir_create(&end, OP_IF, 1, &ahead.exists);
        Builder then = ir_at_end(c, later->regions[0]), otherwise = ir_at_end(c, later->regions[1]);
        for (int i = first_late; i < ops.count; i++)
            ir_clone(&then, &ahead.cloner, ops.at[i]);
        ir_exit(&then, OP_EXIT, later, 0, NULL);
        ir_exit(&otherwise, OP_EXIT, later, 0, NULL);
    }
    Builder before = ir_before(c, loop);
    loop->operands[FOR_STEP] = ir_binary_const(&before, OP_MUL, loop->operands[FOR_STEP], trips);
    loop->attr[FOR_TRIPS] = trips;
    compile_remark(c, loop->loc, "loop: the producer loads for %d trips at once", trips);
}

void pass_trips(Compile *c) {
    const Op *roles = flow_roles(c);
    if (!roles || !feature_on(c, FEATURE_PREFETCH))
        return;
    OpList loops = {0};
    FOR_OPS_DEEP (op, roles) {
        if (op == roles->regions[1]->first)
            break;
        if (op->code == OP_FOR && !op->result_count && flow_is_plain_loop(op) && flow_contains(op, OP_SHARED_STORE))
            PUSH(&c->s, loops, op);
    }
    for (int i = 0; i < loops.count; i++)
        if (trips_at_once(c, loops.at[i], roles) > 1)
            take_at_once(c, loops.at[i], trips_at_once(c, loops.at[i], roles));
}

/* Only the layouts show how many threads hold copies of packed weights and of their scales. */
void pass_trips_fit(Compile *c) {
    const Op *roles = flow_roles(c);
    if (!roles)
        return;
    int room = residency_producer_registers(c, roles) - LEAST_OTHER_REGISTERS;
    FOR_OPS_DEEP (loop, roles) {
        int trips = loop->code == OP_FOR ? (int)loop->attr[FOR_TRIPS] : 0, words = 0;
        if (trips < 2)
            continue;
        FOR_OPS (op, loop->regions[0])
            words += residency_load_words(op);
        if (words > room) {
            c->trip_limit = MAX(room * trips / words, 1);
            compile_again(c, loop->loc, "loop: the producer's registers hold the loads of few trips");
        }
    }
}
