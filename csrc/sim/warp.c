/* One warp's execution. Each lane has its own place in the code. Those at the lowest place run first and take along the
 * lanes that they catch up with; lanes that cannot go on, or that wait for others at a `.sync`, stand aside. */
#include "sim/machine.h"

#include <limits.h>

static void place_lanes(Warp *w, uint32_t mask, int pc) {
    EACH_ACTIVE (l, mask)
        w->lane_pc[l] = pc;
}

/* Activates the lowest lanes that do not stand aside, with all at the same place. Returns the next place with lanes. */
static int regroup(Warp *w, uint32_t aside) {
    int lowest = INT_MAX, next = INT_MAX;
    EACH_ACTIVE (l, w->live & ~aside)
        lowest = MIN(lowest, w->lane_pc[l]);
    w->pc = lowest;
    w->active = 0;
    EACH_ACTIVE (l, w->live) {
        w->active |= (uint32_t)(w->lane_pc[l] == lowest) << l;
        next = w->lane_pc[l] > lowest ? MIN(next, w->lane_pc[l]) : next;
    }
    return next;
}

static bool converged(const Warp *w, const Instr *in, uint32_t mask) {
    uint32_t needed = w->live;
    if (in->convergence == CONVERGE_MEMBERS) {
        uint32_t members = 0;
        EACH_ACTIVE (l, mask)
            members |= (uint32_t)lane_get(w, in->arg[in->arg_count - 1].reg, l);
        needed &= members;
    }
    return !(needed & ~w->active);
}

static Step execute(Warp *w, const Instr *in) {
    uint32_t mask = w->active;
    if (in->guard.slot && !(mask &= sim_true_lanes(w, in->guard)))
        return STEP_NEXT;
    if (w->wgmma_issued > w->wgmma_done)
        sim_check_busy(w, in);
    if (mask == ALL_LANES)
        return in->whole(w, in, mask);
    if (in->convergence && !converged(w, in, mask))
        return STEP_STALL;
    if (in->convergence == CONVERGE_WARP && mask != w->live && in->op != I_BARRIER)
        sim_fault(w, first_lane(mask), "only some lanes (0x%08x) execute an instruction that needs the whole warp",
                  mask);
    return in->model(w, in, mask);
}

bool sim_run_warp(Warp *w, int budget) {
    const Instr *code = w->run->program->code.at;
    uint32_t aside = 0;
    int meeting = INT_MAX, done = 0;
    if (w->active != w->live)
        meeting = regroup(w, aside);
    while (done < budget) {
        Step step = execute(w, &code[w->pc]);
        done += step != STEP_STALL;
        w->pc += step == STEP_NEXT || step == STEP_SPIN;
        if (step == STEP_NEXT && w->pc != meeting)
            continue;
        w->cluster->spins += step == STEP_SPIN;
        if (w->active == w->live) {
            meeting = INT_MAX;
            if (step == STEP_STALL || step == STEP_SPIN || !w->live)
                break;
            continue;
        }
        place_lanes(w, w->active, w->pc);
        if (step == STEP_STALL || step == STEP_SPIN)
            aside |= w->active;
        if (!(w->live & ~aside))
            break;
        meeting = regroup(w, aside);
        aside &= ~w->active;
    }
    if (w->active != w->live)
        place_lanes(w, w->active, w->pc);
    w->run->steps += (uint64_t)done;
    return done;
}

Step sim_polled(Warp *w, uint64_t seen) {
    seen = seen * 65599 + (uint64_t)w->pc + 1;
    for (int i = 0; i < POLL_SITES; i++)
        if (w->polls[i] == seen)
            return STEP_SPIN;
    memmove(w->polls + 1, w->polls, sizeof w->polls - sizeof *w->polls);
    w->polls[0] = seen;
    w->run->fresh_polls++;
    return STEP_NEXT;
}

/* The lanes in `mask` go to `target`, the other active ones to the next instruction. */
static Step jump(Warp *w, uint32_t mask, int target) {
    place_lanes(w, w->active & ~mask, w->pc + 1);
    w->active = mask;
    w->pc = target;
    return STEP_JUMP;
}

Step sim_branch(Warp *w, const Instr *in, uint32_t mask) {
    if (in->mode[0] == MODE_uni && mask != w->active)
        sim_fault(w, first_lane(mask), "only some lanes (0x%08x) take a branch that is declared uniform", mask);
    if (in->op == I_BRA)
        return jump(w, mask, (int)in->arg[0].offset);
    uint32_t together = 0;
    EACH_ACTIVE (l, mask) {
        uint64_t index = in->op == I_BRX ? lane_get(w, in->arg[0].reg, l) : 0;
        if (in->op == I_BRX && index >= (uint64_t)in->arg[1].count)
            sim_fault(w, l, "index %llu is outside the branch table", (unsigned long long)index);
        uint64_t target = lane_get(w, in->op == I_BRX ? in->arg[1].list[index] : in->function->return_address, l);
        w->lane_pc[l] = (int)target;
        together |= (uint32_t)(w->lane_pc[l] == w->lane_pc[first_lane(mask)]) << l;
    }
    place_lanes(w, w->active & ~mask, w->pc + 1);
    w->active = together;
    w->pc = w->lane_pc[first_lane(mask)];
    return STEP_JUMP;
}

Step sim_call(Warp *w, const Instr *in, uint32_t mask) {
    const PtxFunction *callee = in->function;
    if (callee->entry < 0) {
        if (!sim_call_builtin(w, callee, mask))
            sim_fault(w, first_lane(mask), "the function %s has no body", callee->name);
        return STEP_NEXT;
    }
    EACH_ACTIVE (l, mask)
        lane_set(w, callee->return_address, l, (uint64_t)w->pc + 1);
    return jump(w, mask, callee->entry);
}

Step sim_pass_parameter(Warp *w, const Instr *in, uint32_t mask) {
    EACH_ACTIVE (l, mask) {
        uint8_t *local = w->local + l * local_stride(w->run->program);
        memmove(local + (in->arg[0].offset - LOCAL_BASE), local + (in->arg[1].offset - LOCAL_BASE),
                (size_t)in->arg[2].offset);
    }
    return STEP_NEXT;
}

/* Another block may touch this one's shared memory only if some warp here waits for that before it exits. */
static void check_visits(Warp *last) {
    const Block *b = last->block;
    for (int id = 0; id < last->run->cluster_warps; id++) {
        uint32_t known = 0;
        for (int i = 0; i < last->run->block_warps; i++)
            known = MAX(known, b->warps[i].clock[id]);
        if (b->visits[id].time > known)
            sim_fault(last, NO_LANE,
                      "the block exits while a peer may still need its shared memory: nothing waits for the access by "
                      "%s at %s",
                      sim_describe_thread(&last->cluster->warps[id], b->visits[id].lane),
                      sim_describe_line(last->run, (int)b->visits[id].pc));
    }
}

static void retire_block(Warp *last) {
    Block *b = last->block;
    for (int i = 0; i < b->mbarrier_count; i++)
        sim_retire_mbarrier(b->mbarriers[i], "the block exits");
    for (int i = 0; i < last->run->block_warps; i++) {
        sim_retire_copies(&b->warps[i]);
        sim_retire_stores(&b->warps[i]);
    }
    check_visits(last);
}

Step sim_exit(Warp *w, const Instr *in, uint32_t mask) {
    (void)in;
    w->live &= ~mask;
    w->active &= ~mask;
    if (!w->live) {
        w->cluster->live_warps--;
        w->block->live_warps--;
        sim_leave_barriers(w);
        if (!w->block->live_warps)
            retire_block(w);
    }
    w->pc++;
    return STEP_JUMP;
}

Step sim_trap(Warp *w, const Instr *in, uint32_t mask) {
    (void)in;
    sim_fault(w, first_lane(mask), "the kernel executed a trap");
}

Step sim_nothing(Warp *w, const Instr *in, uint32_t mask) {
    (void)w, (void)in, (void)mask;
    return STEP_NEXT;
}

Step sim_set_registers(Warp *w, const Instr *in, uint32_t mask) {
    int wanted = (int)lane_get(w, in->arg[0].reg, first_lane(mask)), more = wanted - w->register_limit;
    if (wanted < 24 || wanted > 256 || wanted % 8)
        sim_fault(w, NO_LANE, "setmaxnreg takes a multiple of 8 from 24 to 256, not %d", wanted);
    if (!w->register_limit)
        return STEP_NEXT;
    if (in->mode[0] == MODE_inc ? more < 0 : more > 0)
        sim_fault(w, NO_LANE, "the warp has %d registers a thread, so this cannot make it %d", w->register_limit,
                  wanted);
    if (more > w->block->spare_registers)
        return STEP_STALL;
    w->block->spare_registers -= more;
    w->register_limit = wanted;
    return STEP_NEXT;
}
