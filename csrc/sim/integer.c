/* Integer and bit instructions, on values extended to 64 bits. */
#include "sim/floats.h"

typedef uint64_t Lanes[LANES];

static uint64_t clamp(int64_t value, int bits, bool is_signed) {
    int64_t most = (int64_t)low_bits(bits - is_signed), least = is_signed ? -most - 1 : 0;
    return (uint64_t)MIN(MAX(value, least), most);
}

static uint64_t high_product(uint64_t a, uint64_t b, int bits, bool is_signed) {
    if (bits < 64)
        return a * b >> bits;
    return (uint64_t)((is_signed ? (unsigned __int128)((__int128)(int64_t)a * (int64_t)b) : (unsigned __int128)a * b) >>
                      64);
}

/* The result of a division by zero is left open by the ISA; the hardware gives all ones. */
static uint64_t divide(uint64_t a, uint64_t b, bool is_signed, bool remainder) {
    if (!b)
        return UINT64_MAX;
    if (!is_signed)
        return remainder ? a % b : a / b;
    if (b == UINT64_MAX)
        return remainder ? 0 : -a;
    return (uint64_t)(remainder ? (int64_t)a % (int64_t)b : (int64_t)a / (int64_t)b);
}

static uint64_t extract_field(uint64_t a, int at, int length, int bits, bool is_signed) {
    if (!length)
        return 0;
    if (at >= bits)
        return is_signed && (int64_t)a < 0 ? UINT64_MAX : 0;
    return extend(a >> at, MIN(length, bits - at), is_signed);
}

static uint64_t permute(Mode mode, uint64_t bytes, uint32_t selector) {
    static const uint16_t selectors[][4] = {{0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
                                            {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
                                            {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
    if (mode >= MODE_f4e && mode <= MODE_rc16)
        selector = selectors[mode - MODE_f4e][selector & 3];
    uint64_t result = 0;
    for (int i = 0; i < 4; i++, selector >>= 4) {
        uint64_t byte = bytes >> 8 * (selector & 7) & 0xff;
        result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

static uint64_t dot_product(const Instr *in, uint64_t a, uint64_t b) {
    int count = in->op == I_DP4A ? 4 : 2, bits = 32 / count;
    uint64_t sum = 0;
    b >>= in->flags & HAS_HI ? 16 : 0;
    for (int i = 0; i < count; i++)
        sum +=
            extend(a >> bits * i, bits, ptx_is_signed(in->type[0])) * extend(b >> 8 * i, 8, ptx_is_signed(in->type[1]));
    return sum;
}

static bool in_space(uint64_t address, Space space, const Warp *w) {
    uint32_t low = (uint32_t)address, base = low / SPACE_BYTES * SPACE_BYTES;
    if (address - low != GENERIC_WINDOW || base == DATA_BASE)
        return space == SPACE_GLOBAL;
    if (low >= LOCAL_BASE)
        return space == (base == LOCAL_BASE ? SPACE_LOCAL : SPACE_PARAM);
    uint32_t peer = low >> PEER_SHIFT;
    return space == SPACE_CLUSTER || (space == SPACE_SHARED && (!peer || peer == (uint32_t)w->block->rank + 1));
}

/* add.cc, addc, sub.cc, subc, mad.cc and madc. */
static uint64_t with_carry(Warp *w, const Instr *in, uint32_t lane, uint64_t a, uint64_t b, uint64_t c) {
    int bits = ptx_bits(in->type[0]);
    uint32_t carry = in->op >= I_ADDC && w->carry >> lane & 1;
    if (in->op == I_MAD || in->op == I_MADC) {
        a = in->flags & HAS_HI ? high_product(a, b, bits, ptx_is_signed(in->type[0])) : a * b;
        b = c;
    }
    unsigned __int128 x = a & low_bits(bits), y = b & low_bits(bits);
    unsigned __int128 sum = in->op == I_SUB || in->op == I_SUBC ? x - y - carry : x + y + carry;
    if (in->flags & HAS_CC)
        w->carry = (w->carry & ~(1U << lane)) | (uint32_t)(sum >> bits & 1) << lane;
    return (uint64_t)sum;
}

/* The instructions that are too rare to be worth vector code. */
static uint64_t compute_lane(Warp *w, const Instr *in, uint32_t lane, const uint64_t x[4]) {
    uint64_t a = x[0], b = x[1], c = x[2];
    int bits = ptx_bits(in->type[0]);
    bool is_signed = ptx_is_signed(in->type[0]);
    uint64_t width = in->flags & HAS_CLAMP ? MIN(b, 32) : b & 31, pattern = a & low_bits(bits);
    switch (in->op) {
    case I_DIV:
    case I_REM: return divide(a, b, is_signed, in->op == I_REM);
    case I_MUL24:
    case I_MAD24: return (extend(a, 24, is_signed) * extend(b, 24, is_signed) >> (in->flags & HAS_HI ? 16 : 0)) + c;
    case I_SAD: return c + ((is_signed ? (int64_t)a < (int64_t)b : a < b) ? b - a : a - b);
    case I_DP4A:
    case I_DP2A: return dot_product(in, a, b) + c;
    case I_POPC: return (uint64_t)__builtin_popcountll(pattern);
    case I_CLZ: return (uint64_t)(pattern ? __builtin_clzll(pattern) - (64 - bits) : bits);
    case I_BFIND: {
        uint64_t digits = is_signed && (int64_t)a < 0 ? ~a : a;
        int top = 63 - __builtin_clzll(digits | 1);
        return !digits ? UINT32_MAX : (uint64_t)(in->flags & HAS_SHIFTAMT ? bits - 1 - top : top);
    }
    case I_BREV: {
        uint64_t reversed = 0;
        for (int i = 0; i < bits; i++)
            reversed = reversed << 1 | (a >> i & 1);
        return reversed;
    }
    case I_BFE: return extract_field(a, (int)(b & 0xff), (int)(c & 0xff), bits, is_signed);
    case I_BFI: {
        uint64_t field = (c & 0xff) < 64 ? low_bits((int)(x[3] & 0xff)) << (c & 63) : 0;
        return (b & ~field) | (a << (c & 63) & field);
    }
    case I_BMSK: return low_bits((int)width) << (in->flags & HAS_CLAMP ? MIN(a, 32) : a & 31);
    case I_SZEXT: return width ? extend(a, (int)width, is_signed) : 0;
    case I_PRMT: return permute(in->mode[0], b << 32 | a, (uint32_t)c);
    case I_SLCT: {
        uint32_t word = (uint32_t)lane_get(w, in->arg[3].reg, lane);
        return (in->type[1] == PTX_F32 ? as_f32(in->flags & HAS_FTZ ? f32_flush(word) : word) >= 0 : (int32_t)word >= 0)
                   ? a
                   : b;
    }
    case I_CVT_PACK: {
        uint64_t high = clamp((int32_t)lane_get(w, in->arg[1].reg, lane), bits, is_signed) & low_bits(bits);
        uint64_t low = clamp((int32_t)lane_get(w, in->arg[2].reg, lane), bits, is_signed) & low_bits(bits);
        uint64_t rest = in->arg_count > 3 ? lane_get(w, in->arg[3].reg, lane) : 0;
        return (rest << (bits & 31) | high) << (bits & 31) | low;
    }
    case I_ISSPACEP: return in_space(lane_get(w, in->arg[1].reg, lane), in->space[0], w);
    case I_MAPA:
        if ((uint32_t)b >= (uint32_t)w->run->cluster_blocks)
            sim_fault(w, lane, "mapa names block %u of a cluster of %d", (uint32_t)b, w->run->cluster_blocks);
        return (a & ~(uint64_t)0xff000000) | (uint64_t)((uint32_t)b + 1) << PEER_SHIFT;
    case I_GETCTARANK: return (uint32_t)a >> PEER_SHIFT ? ((uint32_t)a >> PEER_SHIFT) - 1 : (uint32_t)w->block->rank;
    case I_ACTIVEMASK: return w->active;
    case I_CREATEPOLICY: return 0;
    default: return with_carry(w, in, lane, a, b, c);
    }
}

/* False if the instruction is one for compute_lane. */
VECTORIZED static bool compute_warp(const Instr *in, PtxType type, Lanes x[4], uint64_t *restrict d) {
    const uint64_t *a = x[0], *b = x[1], *c = x[2];
    int bits = ptx_bits(type);
    bool is_signed = ptx_is_signed(type);
    uint64_t bias = is_signed ? UINT64_C(1) << 63 : 0;
    if (in->flags & HAS_CC)
        return false;
    switch (in->op) {
    case I_ADD:
        EACH_LANE (l)
            d[l] = a[l] + b[l];
        break;
    case I_SUB:
        EACH_LANE (l)
            d[l] = a[l] - b[l];
        break;
    case I_MUL:
    case I_MAD:
        if (in->flags & HAS_HI)
            EACH_LANE (l)
                d[l] = extend(high_product(a[l], b[l], bits, is_signed), bits, is_signed);
        else
            EACH_LANE (l)
                d[l] = a[l] * b[l];
        if (in->op == I_MAD)
            EACH_LANE (l)
                d[l] += c[l];
        break;
    case I_ABS:
        EACH_LANE (l)
            d[l] = (int64_t)a[l] < 0 ? -a[l] : a[l];
        break;
    case I_NEG:
        EACH_LANE (l)
            d[l] = -a[l];
        break;
    case I_MIN:
        EACH_LANE (l)
            d[l] = (a[l] ^ bias) < (b[l] ^ bias) ? a[l] : b[l];
        break;
    case I_MAX:
        EACH_LANE (l)
            d[l] = (a[l] ^ bias) < (b[l] ^ bias) ? b[l] : a[l];
        break;
    case I_AND:
        EACH_LANE (l)
            d[l] = a[l] & b[l];
        break;
    case I_OR:
        EACH_LANE (l)
            d[l] = a[l] | b[l];
        break;
    case I_XOR:
        EACH_LANE (l)
            d[l] = a[l] ^ b[l];
        break;
    case I_NOT:
        EACH_LANE (l)
            d[l] = ~a[l];
        break;
    case I_CNOT:
        EACH_LANE (l)
            d[l] = !a[l];
        break;
    case I_SELP:
        EACH_LANE (l)
            d[l] = c[l] ? a[l] : b[l];
        break;
    case I_SHL:
        EACH_LANE (l)
            d[l] = b[l] < 64 ? a[l] << (b[l] & 63) : 0;
        break;
    case I_SHR:
        EACH_LANE (l) {
            uint64_t fill = a[l] & bias ? UINT64_MAX : 0;
            d[l] = (b[l] < 64 ? (a[l] ^ fill) >> (b[l] & 63) : 0) ^ fill;
        }
        break;
    case I_SHF:
        EACH_LANE (l) {
            uint64_t both = b[l] << 32 | a[l], amount = in->flags & HAS_CLAMP ? MIN(c[l], 32) : c[l] & 31;
            d[l] = both >> (in->flags & HAS_LEFT ? 32 - amount : amount);
        }
        break;
    case I_LOP3:
        EACH_LANE (l)
            d[l] = 0;
        for (int i = 0; i < 8; i++)
            if (x[3][0] >> i & 1)
                EACH_LANE (l)
                    d[l] |= (i & 4 ? a[l] : ~a[l]) & (i & 2 ? b[l] : ~b[l]) & (i & 1 ? c[l] : ~c[l]);
        break;
    case I_CVTA:
        EACH_LANE (l)
            d[l] = in->space[0] == SPACE_GLOBAL ? a[l] : (uint32_t)a[l] | (in->flags & HAS_TO ? 0 : GENERIC_WINDOW);
        break;
    default: return false;
    }
    if (in->flags & HAS_SAT)
        EACH_LANE (l)
            d[l] = clamp((int64_t)d[l], 32, true);
    if (in->flags & HAS_RELU)
        EACH_LANE (l)
            d[l] = (int64_t)d[l] < 0 ? 0 : d[l];
    return true;
}

static void compute_pairs(const Instr *in, Lanes x[4], uint64_t *d) {
    PtxType type = ptx_element(in->type[0]);
    EACH_LANE (l)
        d[l] = 0;
    for (int at = 0; at < 32; at += 16) {
        Lanes halves[4] = {0}, result = {0};
        for (int i = 0; i < 2; i++)
            EACH_LANE (l)
                halves[i][l] = extend(x[i][l] >> at, 16, ptx_is_signed(type));
        compute_warp(in, type, halves, result);
        EACH_LANE (l)
            d[l] |= (result[l] & 0xffff) << at;
    }
}

Step sim_integer(Warp *w, const Instr *in, uint32_t mask) {
    Lanes x[4], d;
    int sources = MIN(in->arg_count - 1, 4);
    for (int i = 0; i < sources; i++)
        sim_fetch(w, in->arg[i + 1].reg, sim_operand_type(in, i + 1), x[i]);
    if (in->type[0] == PTX_U16X2 || in->type[0] == PTX_S16X2) {
        compute_pairs(in, x, d);
    } else if (!compute_warp(in, in->type[0], x, d)) {
        EACH_ACTIVE (l, mask) {
            uint64_t values[4] = {0};
            for (int i = 0; i < sources; i++)
                values[i] = x[i][l];
            d[l] = compute_lane(w, in, l, values);
        }
    }
    sim_put(w, in->arg[0].reg, d, mask);
    return STEP_NEXT;
}
