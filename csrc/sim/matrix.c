/* Warp-wide matrix instructions: ldmatrix, stmatrix, movmatrix and mma. */
#include "sim/matrix.h"

#include "sim/floats.h"

typedef float Columns __attribute__((vector_size(TILE_COLUMNS * sizeof(float)), aligned(4)));

/* An 8 x 8 matrix of 16-bit elements is one register: lane l has the pair at element 2 * l. */
static void transpose(uint16_t matrix[8][8]) {
    for (int row = 0; row < 8; row++) {
        for (int column = 0; column < row; column++) {
            uint16_t value = matrix[row][column];
            matrix[row][column] = matrix[column][row];
            matrix[column][row] = value;
        }
    }
}

static void require_whole_warp(Warp *w, uint32_t mask) {
    if (mask != ALL_LANES)
        sim_fault(w, NO_LANE, "a matrix instruction needs all 32 lanes");
    warp_synchronize(w);
}

Step sim_move_matrix(Warp *w, const Instr *in, uint32_t mask) {
    bool store = in->op == I_STMATRIX;
    uint16_t matrices[4][8][8];
    require_whole_warp(w, mask);
    for (uint32_t i = 0; i < in->vector; i++) {
        if (store)
            memcpy(matrices[i], words(w, in->arg[1].list[i]), sizeof matrices[i]);
        if (store && in->flags & HAS_TRANS)
            transpose(matrices[i]);
        for (uint32_t row = 0, lane = 8 * i; row < 8; row++, lane++) {
            SharedPlace at = sim_shared_place(w, lane, in->space[0], lane_address(w, &in->arg[!store], lane), 16, 16);
            if (store) {
                sim_note_write(w, stamp_now(w, lane, ACCESS_WRITE), at, matrices[i][row], 16);
            } else {
                sim_note_read(w, stamp_now(w, lane, ACCESS_READ), at, 16);
                memcpy(matrices[i][row], at.block->shared + at.address, 16);
            }
        }
    }
    for (int i = 0; i < in->vector && !store; i++) {
        if (in->flags & HAS_TRANS)
            transpose(matrices[i]);
        memcpy(words(w, in->arg[0].list[i]), matrices[i], sizeof matrices[i]);
    }
    warp_synchronize(w);
    return STEP_NEXT;
}

Step sim_transpose_matrix(Warp *w, const Instr *in, uint32_t mask) {
    uint16_t matrix[8][8];
    require_whole_warp(w, mask);
    memcpy(matrix, words(w, in->arg[1].reg), sizeof matrix);
    transpose(matrix);
    memcpy(words(w, in->arg[0].reg), matrix, sizeof matrix);
    return STEP_NEXT;
}

VECTORIZED static void decode(PtxType type, const uint32_t *restrict bits, float *restrict values, int count) {
#define EACH(formula)                                                                                                  \
    for (int i = 0; i < count; i++)                                                                                    \
        values[i] = formula;                                                                                           \
    break
    switch (type) {
    case PTX_F16: EACH(from_f16(bits[i]));
    case PTX_BF16: EACH(as_f32(bits[i] << 16));
    case PTX_E4M3: EACH(from_e4m3(bits[i]));
    case PTX_E5M2: EACH(from_f16(bits[i] << 8));
    case PTX_S8: EACH((float)((int)((bits[i] & 0xff) ^ 0x80) - 0x80));
    case PTX_U8: EACH((float)(int)(bits[i] & 0xff));
    default: EACH(as_f32(bits[i] & ~0x1fffU)); /* tf32 is truncated */
    }
#undef EACH
}

void matrix_decode(PtxType type, const uint32_t *bits, float *values, int count) {
    decode(type, bits, values, count);
}

void matrix_from_registers(const Warp *w, const Operand *registers, PtxType type, TileA a) {
    int bits = ptx_bits(type), per_word = 32 / bits, rows = registers->count > 1 ? 2 : 1;
    for (int r = 0; r < registers->count; r++) {
        for (int e = 0; e < per_word; e++) {
            const uint32_t *from = words(w, registers->list[r]);
            uint32_t shifted[LANES];
            float values[LANES];
            EACH_LANE (l)
                shifted[l] = from[l] >> bits * e;
            decode(type, shifted, values, LANES);
            for (int l = 0; l < LANES; l++)
                a[l / 4 + 8 * (r % rows)][per_word * (l % 4 + 4 * (r / rows)) + e] = values[l];
        }
    }
}

VECTORIZED static void accumulate(Warp *w, const Instr *in, TileA a, TileB b, int block, const Operand *c) {
    PtxType result = in->type[0], addend = in->op == I_MMA ? in->type[3] : result;
    int halves = in->m == 8 ? 1 : 2;
    uint32_t sums[4][LANES];
    for (int half = 0; half < halves; half++) {
        Columns rows[8] = {0};
        for (int k = 0; k < in->k; k++)
            for (int row = 0; row < 8; row++)
                rows[row] += a[8 * half + row][k] * *(const Columns *)b[k];
        const float *product = (const float *)rows;
        for (int e = 0; e < 2; e++) {
            static const uint32_t zeros[LANES];
            int i = 4 * block + 2 * half + e;
            const uint32_t *old = c ? words(w, c->list[addend == PTX_F16 ? i / 2 : i]) : zeros;
            uint32_t *sum = sums[2 * half + e];
            if (addend == PTX_F32)
                EACH_LANE (l)
                    sum[l] = f32_result(product[2 * l + e] + as_f32(old[l]));
            else if (addend == PTX_F16)
                EACH_LANE (l)
                    sum[l] = f32_result(product[2 * l + e] + from_f16(old[l] >> 16 * e));
            else if (in->flags & HAS_SATFINITE)
                EACH_LANE (l)
                    sum[l] = (uint32_t)MIN(MAX((int64_t)product[2 * l + e] + (int32_t)old[l], INT32_MIN), INT32_MAX);
            else
                EACH_LANE (l)
                    sum[l] = (uint32_t)(int32_t)product[2 * l + e] + old[l];
        }
    }
    for (int i = 0; i < 2 * halves; i++) {
        if (result != PTX_F16) {
            memcpy(words(w, in->arg[0].list[4 * block + i]), sums[i], sizeof sums[i]);
        } else if (i % 2) {
            uint32_t *d = words(w, in->arg[0].list[2 * block + i / 2]);
            EACH_LANE (l)
                d[l] = to_f16(sums[i - 1][l]) | to_f16(sums[i][l]) << 16;
        }
    }
}

void matrix_accumulate(Warp *w, const Instr *in, TileA a, TileB b, int block, const Operand *c) {
    accumulate(w, in, a, b, block, c);
}

static void mma_f64(Warp *w, const Instr *in) {
    int halves = in->m / 8;
    uint64_t sums[4][LANES];
    for (int i = 0; i < 2 * halves; i++) {
        for (int l = 0; l < LANES; l++) {
            double sum = as_f64(longs(w, in->arg[3].list[i])[l]);
            for (int k = 0; k < in->k; k++) {
                uint64_t a = longs(w, in->arg[1].list[k / 4 * halves + i / 2])[l / 4 * 4 + k % 4];
                uint64_t b = longs(w, in->arg[2].list[k / 4])[(2 * (l % 4) + i % 2) * 4 + k % 4];
                sum = fma(as_f64(a), as_f64(b), sum);
            }
            sums[i][l] = f64_bits(sum);
        }
    }
    for (int i = 0; i < 2 * halves; i++)
        sim_put(w, in->arg[0].list[i], sums[i], ALL_LANES);
}

Step sim_mma(Warp *w, const Instr *in, uint32_t mask) {
    require_whole_warp(w, mask);
    if (in->type[1] == PTX_F64) {
        mma_f64(w, in);
        return STEP_NEXT;
    }
    TileA a;
    TileB b;
    uint32_t raw[MAX_DEPTH][TILE_COLUMNS];
    matrix_from_registers(w, &in->arg[1], in->type[1], a);
    int bits = ptx_bits(in->type[2]), per_word = 32 / bits;
    for (int r = 0; r < in->arg[2].count; r++) {
        const uint32_t *from = words(w, in->arg[2].list[r]);
        for (int e = 0; e < per_word; e++)
            for (int l = 0; l < LANES; l++)
                raw[per_word * (l % 4 + 4 * r) + e][l / 4] = from[l] >> bits * e;
    }
    decode(in->type[2], raw[0], b[0], in->k * TILE_COLUMNS);
    accumulate(w, in, a, b, 0, &in->arg[3]);
    return STEP_NEXT;
}
