/* MFMA and WMMA. The places of elements follow AMD's formulas, and share nothing with the back end's layouts. */
#include "sim_amd/wave.h"

enum { MOST_SIZE = 32, MOST_DEPTH = 64 };

/* A's columns or B's rows. */
typedef double Factor[MOST_DEPTH][MOST_SIZE];

static void gather(const Wave *w, int first, int count, Format format, Factor factor) {
    const Product *p = w->step->product;
    for (int e = 0; e < count; e++) {
        const uint64_t *bits = wave_input(w, first + e);
        double values[MOST_LANES];
        reals_decode(format, w->lanes, bits, values);
        if (p->unit == UNIT_WMMA_11 && memcmp(bits, bits + 16, 16 * sizeof *bits) != 0)
            wave_fault(w, -1, "lanes 16 to 31 of an operand of a WMMA do not repeat lanes 0 to 15");
        for (int lane = 0; lane < w->lanes; lane += p->size) {
            int k = p->unit == UNIT_WMMA_11 ? e : lane / p->size * count + e;
            memcpy(factor[k], values + lane, sizeof(double) * (size_t)p->size);
        }
    }
}

/* The column is the lane modulo the size. */
static int result_row(const Product *p, int lane, int element) {
    if (p->unit == UNIT_WMMA_11)
        return 2 * element + lane / 16;
    if (p->unit == UNIT_WMMA_12)
        return 8 * (lane / 16) + element;
    if (p->a == AS_F64)
        return 4 * element + lane / 16;
    return element / 4 * (256 / p->size) + 4 * (lane / p->size) + element % 4;
}

VECTORIZED void wave_multiply(Wave *w) {
    const WaveStep *step = w->step;
    const Product *p = step->product;
    if (w->is_partial)
        wave_fault(w, -1, "only some lanes of the wave reach a matrix instruction");
    int count = (step->input_count - step->output_count) / 2, size = p->size;
    Factor a, b;
    gather(w, 0, count, p->a, a);
    gather(w, count, count, p->b, b);
    for (int element = 0; element < step->output_count; element++) {
        double sums[MOST_LANES];
        uint64_t *out = wave_output(w, element);
        reals_decode(step->to, w->lanes, wave_input(w, 2 * count + element), sums);
        for (int lane = 0; lane < w->lanes; lane += size)
            for (int k = 0, row = result_row(p, lane, element); k < p->depth; k++)
                for (int column = 0; column < size; column++)
                    sums[lane + column] += a[k][row] * b[k][column];
        if (step->to != AS_INTEGER)
            reals_encode(step->to, w->lanes, sums, out);
        else
            EVERY_LANE (w)
                out[l] = (uint32_t)(int64_t)(p->clamps ? fmax(fmin(sums[l], INT32_MAX), INT32_MIN) : sums[l]);
    }
}
