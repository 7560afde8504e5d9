/* Places the tiles that loops over strips keep. Each thread has a frame for its own elements, in which buffers share
 * bytes if they are not live together. The frames are in shared memory if they fit, else in local memory. Needs the
 * allocate pass. */
#include "ir/layout.h"
#include "passes/flow.h"
#include "passes/passes.h"

typedef struct Buffer {
    Op *alloc;
    Span life;
    int64_t bytes; /* of one thread */
} Buffer;
typedef VEC(Buffer) Buffers;

static Buffer describe(Op *alloc, const OpList *users, const Span *spans) {
    Buffer buffer = {alloc, spans[alloc->id], 0};
    for (int i = 0; i < users->count; i++) {
        const Op *user = users->at[i];
        buffer.life.last = MAX(buffer.life.last, spans[ir_ancestor_in(alloc->parent, users->at[i])->id].last);
        if (user->code == OP_KEEP_LOAD)
            buffer.bytes = round_up(
                (int64_t)layout_registers(user->layout) * scalar_bytes(user->results[0]->type->scalar), KEEP_UNIT);
    }
    buffer.bytes *= alloc->attr[KEEP_SLOTS];
    return buffer;
}

static int64_t first_gap(const Buffers *live, int64_t bytes) {
    int64_t offset = 0;
    for (int i = 0; i < live->count; i++) {
        int64_t start = live->at[i].alloc->attr[KEEP_OFFSET], end = start + live->at[i].bytes;
        if (start < offset + bytes && offset < end)
            offset = end, i = -1;
    }
    return offset;
}

void pass_frames(Compile *c) {
    if (!flow_contains(c->kernel, OP_KEEP_ALLOC))
        return;
    const OpList *users = ir_users(c);
    const Span *spans = flow_spans(c);
    Buffers live = {0};
    int64_t frame = 0;
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->code != OP_KEEP_ALLOC)
            continue;
        for (int i = live.count - 1; i >= 0; i--)
            if (live.at[i].life.last < spans[op->id].first)
                live.at[i] = live.at[--live.count];
        Buffer buffer = describe(op, &users[op->results[0]->id], spans);
        op->attr[KEEP_OFFSET] = first_gap(&live, buffer.bytes);
        frame = MAX(frame, op->attr[KEEP_OFFSET] + buffer.bytes);
        PUSH(&c->s, live, buffer);
    }
    int start = (int)round_up(c->plan.shared_bytes, KEEP_UNIT);
    bool fits = start + frame * c->plan.threads <= c->target->shared_limit;
    c->plan.shared_bytes = fits ? start + (int)frame * c->plan.threads : c->plan.shared_bytes;
    const Op *last = NULL; /* a sort keeps dozens of tiles on one line */
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->code != OP_KEEP_ALLOC)
            continue;
        op->attr[KEEP_LOCAL_BYTES] = fits ? 0 : frame;
        op->shared_offset = fits ? start : 0;
        if (op->text && !(last && last->text == op->text && last->loc->line == op->loc->line))
            compile_remark(c, op->loc, "a looped tile is kept in %s memory, as %s", fits ? "shared" : "local",
                           op->text);
        last = op;
    }
}
