/* The step of a spread reduction in which each warp's partial results reach all blocks. A mailbox holds, for each word
 * of each operand, one plane: a word for each register, sending thread and block. */
#include "lower/exchange.h"

static int operand_words(const Op *op, int operand) {
    return word_count(op->operands[operand]->type->scalar, 1);
}

/* Lanes that hold copies share out the receivers. */
static void choose_receivers(Lower *l, Mail *mail, uint32_t copies, uint32_t unsure) {
    uint32_t basis[MAX_THREAD_BITS] = {0};
    mail->receiver_count = l->c->plan.spread;
    for (uint32_t spare = copies & ~unsure; spare && mail->receiver_count > 1; spare &= spare - 1) {
        mail->receiver_count /= 2;
        basis[__builtin_ctz(spare)] = (uint32_t)mail->receiver_count;
        copies &= ~lowest_bit(spare);
    }
    mail->first_receiver = lower_thread_linear(l, basis);
    mail->sends = thread_matches(l, copies, 0);
}

Held held_mail(const Held *held, const Layout *to, uint32_t unsure_lanes) {
    Lower *l = held->l;
    const Op *op = held->op;
    const Layout *from = &held->layout;
    SharedTile tile = {4, {.bits = to->index_bits}, 0};
    uint32_t plane = 4, place[MAX_THREAD_BITS] = {0}, ranks = (uint32_t)(l->c->plan.spread - 1) << from->index_bits;
    Mail mail = {.rank_stride = (int)plane};
    uint32_t senders = from->register_mask | layout_selected(from, 0, MAX_THREAD_BITS);
    const uint32_t groups[] = {ranks, senders};
    for (int g = 0; g < COUNT_OF(groups); g++)
        for (uint32_t bits = groups[g]; bits; bits &= bits - 1, plane *= 2)
            tile.bytes.basis[__builtin_ctz(bits)] = plane;
    for (int t = 0; t < from->thread_bits; t++)
        if (from->thread[t])
            place[t] = bitmap_apply(&tile.bytes, from->thread[t]);
        else if (t >= l->c->target->lane_bits)
            place[t] = plane, plane *= 2; /* a warp with copies writes too, though no one reads them */
    mail.place = lower_thread_linear(l, place);
    choose_receivers(l, &mail, layout_copy_bits(from) & ((1U << l->c->target->lane_bits) - 1), unsure_lanes);

    int registers = layout_registers(from);
    mail.words = NEW_ARRAY(&l->c->s, Reg, 2 * op->operand_count * registers);
    mail.offsets = NEW_ARRAY(&l->c->s, int, 2 * op->operand_count * registers);
    for (int i = 0; i < op->operand_count; mail.bytes += operand_words(op, i++) * (int)plane)
        for (int reg = 0; reg < registers; reg++) {
            words_pack(l, op->operands[i]->type->scalar, 1, &held->of[i][reg], &mail.words[mail.word_count]);
            for (int w = 0; w < operand_words(op, i); w++)
                mail.offsets[mail.word_count++] =
                    mail.bytes + w * (int)plane + (int)bitmap_apply(&tile.bytes, layout_offset(from, reg));
        }
    Reg box = l->backend->exchange_mail(l, &mail);

    Held result = held_new(held, to);
    for (int i = 0; i < op->operand_count; i++) {
        Reg *planes[2];
        for (int w = 0; w < operand_words(op, i); w++) {
            planes[w] = shared_load_tile(l, TY_I32, to, &tile, box, 0);
            box = LLVMBuildAdd(l->e.b, box, emit_i32(&l->e, plane), "");
        }
        for (int reg = 0; reg < layout_registers(to); reg++)
            words_unpack(l, op->operands[i]->type->scalar, 1,
                         REGS(planes[0][reg], planes[operand_words(op, i) - 1][reg]), &result.of[i][reg]);
    }
    return result;
}
