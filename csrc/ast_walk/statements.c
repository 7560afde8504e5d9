/* Runs statements, other than loops. */
#include "ast_walk/front.h"

/* As for parameters, it is the annotation's text that counts. */
static bool says_constexpr(Walk *w, const Node *annotation) {
    bool has_text = annotation->kind == N_NAME || annotation->kind == N_ATTRIBUTE || annotation->kind == N_CONSTANT;
    if (has_text && strstr(text_of(w, annotation->object), "constexpr"))
        return true;
    return (annotation->kind == N_SUBSCRIPT || annotation->kind == N_CALL) && says_constexpr(w, annotation->a);
}

/* Triton's hints change the value in place, so a hint counts even if its result is dropped. */
static void keep_hint(Walk *w) {
    Value *ir = ir_current(w->hinted->ir);
    if ((ir->op ? ir->op->parent : ir->region) != w->b.region)
        return;
    for (int i = 0; i < w->frame->function->syntax.names.count; i++)
        if (w->frame->slots[i] == w->hinted)
            w->frame->slots[i] = w->hint;
}

static void run_expression(Walk *w, Node *node) {
    if (is_list_update(node) && run_list_update(w, node))
        return;
    Val *result = evaluate(w, node);
    if (node->kind != N_CALL || !w->last_call)
        return;
    if (result == w->hint)
        keep_hint(w);
    PyObject *note = w->last_call->must_use;
    if (note && note != Py_False)
        fail(w, "the result of `%s` is not used%s%s", w->last_call->name, PyUnicode_Check(note) ? ". " : "",
             PyUnicode_Check(note) ? text_of(w, note) : "");
}

static void exit_plainly(Walk *w, Op *branch, int side) {
    Builder end = ir_at_end(w->c, branch->regions[side]);
    ir_exit(&end, OP_EXIT, branch, 0, NULL);
}

/* When one side leaves for good, the other side's ops follow the `if`, so nothing has to be merged. */
static void run_if(Walk *w, Node *node) {
    bool known;
    const Loc *at = w->b.loc;
    Val *test = evaluate(w, node->a);
    locate(w, node->a);
    Value *condition = branch_condition(w, test, &known);
    w->b.loc = at;
    if (!condition) {
        run_body(w, known ? node->x : node->y);
        return;
    }
    Frame *frame = w->frame;
    Op *branch = ir_create(&w->b, OP_IF, 1, &condition);
    Val **before = copy_slots(w, frame);
    w->b.region = branch->regions[0];
    run_body(w, node->x);
    Val **after_then = frame->slots;
    frame->slots = before;
    if (w->dead) {
        exit_plainly(w, branch, 1);
        w->dead = false;
        w->b.region = branch->parent;
        run_body(w, node->y);
        return;
    }
    frame->slots = copy_slots(w, frame);
    w->b.region = branch->regions[1];
    run_body(w, node->y);
    if (w->dead) {
        w->dead = false;
        w->b.region = branch->parent;
        FOR_OPS (op, branch->regions[0])
            ir_move(&w->b, op);
        exit_plainly(w, branch, 0);
        frame->slots = after_then;
        return;
    }
    Edge sides[] = {{branch->regions[0], after_then}, {branch->regions[1], frame->slots}};
    frame->slots = merge(w, branch, &(EdgeList){sides, 2, 2}, frame->function->syntax.names.count, before);
}

static void run_return(Walk *w, Node *node) {
    Val *value = node->a ? evaluate(w, node->a) : w->none;
    /* Like an assignment, this makes numbers run-time values. */
    value = as_assigned(w, value);
    leave(w, &w->frame->returns, val_tuple(w, 1, &value)->items);
}

static void run_assert(Walk *w, Node *node) {
    Val *test = evaluate(w, node->a);
    if (w->frame->function->is_python && !need_bool(w, test, "the condition"))
        fail(w, "the assertion is false%s%s", node->b ? ": " : "",
             node->b ? text_of(w, to_python(w, evaluate(w, node->b))) : "");
    if (!w->c->options.debug)
        return;
    if (test->kind != V_TENSOR)
        test = val_bool(w, need_bool(w, test, "the condition"));
    builtin_device_assert(w, VALS(test, node->b ? evaluate(w, node->b) : val_object(w, NAME("")), w->none), 0);
}

static _Noreturn void run_raise(Walk *w, const Node *node) {
    const Node *call = node->a;
    bool has_message = call && call->kind == N_CALL && call->x.count == 1;
    const char *message = has_message ? text_of(w, to_python(w, evaluate(w, call->x.at[0]))) : "";
    fail(w, "%s%sthe compiler reached this `raise`; only a compile-time condition can skip it", message,
         *message ? ": " : "");
}

static void run_statement(Walk *w, Node *node) {
    Val *value;
    switch (node->kind) {
    case N_EXPRESSION: run_expression(w, node->a); break;
    case N_ASSIGN:
        value = evaluate(w, node->b);
        for (int i = 0; i < node->x.count; i++)
            assign(w, node->x.at[i], node->x.at[i]->kind == N_SUBSCRIPT ? value : as_assigned(w, value));
        break;
    case N_ANNOTATED:
        if (node->b) {
            value = evaluate(w, node->b);
            assign(w, node->a, says_constexpr(w, node->c) ? value : as_assigned(w, value));
        }
        break;
    case N_UPDATE: run_update(w, node); break;
    case N_IF: run_if(w, node); break;
    case N_FOR: run_for(w, node); break;
    case N_WHILE: run_while(w, node); break;
    case N_RETURN: run_return(w, node); break;
    case N_BREAK:
    case N_CONTINUE:
        if (!w->frame->loop)
            fail(w, "this statement is outside any loop");
        leave(w, node->kind == N_BREAK ? &w->frame->loop->breaks : &w->frame->loop->continues, copy_slots(w, w->frame));
        break;
    case N_ASSERT: run_assert(w, node); break;
    case N_RAISE: run_raise(w, node);
    case N_PASS: break;
    default: fail_unsupported(w, node);
    }
}

void run_body(Walk *w, NodeList body) {
    const Loc *outer = w->b.loc;
    descend(w);
    for (int i = 0; i < body.count && !w->dead; i++) {
        locate(w, body.at[i]);
        count_step(w);
        run_statement(w, body.at[i]);
    }
    w->nesting--;
    w->b.loc = outer;
}
