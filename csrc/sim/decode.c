/* From the text of a mnemonic to an instruction and its model. An unknown modifier is an error: ignoring it could
 * change the result. */
#include "sim/machine.h"

static const struct {
    const char *text;
    Model *model;
    int operands;
    Convergence convergence;
} mnemonics[] = {
#define INSTRUCTION(name, text, model, operands, convergence) {text, model, operands, CONVERGE_##convergence},
#include "sim/instructions.def"
#undef INSTRUCTION
};

typedef enum WordKind {
    WORD_FLAG,
    WORD_TYPE,
    WORD_SPACE,
    WORD_MODE,
    WORD_ROUND,
    WORD_INTEGRAL,
    WORD_VECTOR,
    WORD_RANK
} WordKind;

typedef struct Word {
    const char *text;
    WordKind kind;
    uint32_t value;
} Word;

static const Word modifiers[] = {
#define X(name, text, bits, element) {text, WORD_TYPE, PTX_##name},
    PTX_TYPES(X)
#undef X
#define X(name) {#name, WORD_MODE, MODE_##name},
        PTX_MODES(X)
#undef X
            {"global", WORD_SPACE, SPACE_GLOBAL},
    {"shared", WORD_SPACE, SPACE_SHARED},
    {"shared::cta", WORD_SPACE, SPACE_SHARED},
    {"shared::cluster", WORD_SPACE, SPACE_CLUSTER},
    {"local", WORD_SPACE, SPACE_LOCAL},
    {"param", WORD_SPACE, SPACE_PARAM},
    {"param::entry", WORD_SPACE, SPACE_PARAM},
    {"param::func", WORD_SPACE, SPACE_PARAM},
    {"const", WORD_SPACE, SPACE_CONST},
    {"rn", WORD_ROUND, ROUND_NEAREST},
    {"rz", WORD_ROUND, ROUND_ZERO},
    {"rm", WORD_ROUND, ROUND_DOWN},
    {"rp", WORD_ROUND, ROUND_UP},
    {"rna", WORD_ROUND, ROUND_AWAY},
    {"rni", WORD_INTEGRAL, ROUND_NEAREST},
    {"rzi", WORD_INTEGRAL, ROUND_ZERO},
    {"rmi", WORD_INTEGRAL, ROUND_DOWN},
    {"rpi", WORD_INTEGRAL, ROUND_UP},
    {"v2", WORD_VECTOR, 2},
    {"v4", WORD_VECTOR, 4},
    {"v8", WORD_VECTOR, 8},
    {"x1", WORD_VECTOR, 1},
    {"x2", WORD_VECTOR, 2},
    {"x4", WORD_VECTOR, 4},
    {"1d", WORD_RANK, 1},
    {"2d", WORD_RANK, 2},
    {"3d", WORD_RANK, 3},
    {"4d", WORD_RANK, 4},
    {"5d", WORD_RANK, 5},
    {"ftz", WORD_FLAG, HAS_FTZ},
    {"sat", WORD_FLAG, HAS_SAT},
    {"satfinite", WORD_FLAG, HAS_SATFINITE},
    {"relu", WORD_FLAG, HAS_RELU},
    {"approx", WORD_FLAG, HAS_APPROX},
    {"lo", WORD_FLAG, HAS_LO},
    {"hi", WORD_FLAG, HAS_HI},
    {"wide", WORD_FLAG, HAS_WIDE},
    {"cc", WORD_FLAG, HAS_CC},
    {"NaN", WORD_FLAG, HAS_NAN},
    {"xorsign", WORD_FLAG, HAS_XORSIGN},
    {"abs", WORD_FLAG, HAS_ABS},
    {"to", WORD_FLAG, HAS_TO},
    {"trans", WORD_FLAG, HAS_TRANS},
    {"noinc", WORD_FLAG, HAS_NOINC},
    {"parity", WORD_FLAG, HAS_PARITY},
    {"read", WORD_FLAG, HAS_READ},
    {"multicast::cluster", WORD_FLAG, HAS_MULTICAST},
    {"expect_tx", WORD_FLAG, HAS_EXPECT_TX},
    {"volatile", WORD_FLAG, HAS_POLL},
    {"acquire", WORD_FLAG, HAS_POLL},
    {"relaxed", WORD_FLAG, HAS_POLL},
    {"cv", WORD_FLAG, HAS_POLL},
    {"l", WORD_FLAG, HAS_LEFT},
    {"clamp", WORD_FLAG, HAS_CLAMP},
    {"shiftamt", WORD_FLAG, HAS_SHIFTAMT},
    {"L2::cache_hint", WORD_FLAG, HAS_CACHE_HINT},
    {"tensor", WORD_FLAG, HAS_TENSOR},
    {"arrive", WORD_FLAG, HAS_ARRIVE},
    {"red", WORD_FLAG, HAS_RED},
    {"cg", WORD_FLAG, HAS_CG},
    {"L2::64B", WORD_FLAG, MAY_OVERHANG},
};

/* Defaults, hints, and orderings that a machine with one memory keeps anyway. */
static const char *const without_effect[] = {
    "sync",
    "aligned",
    "weak",
    "release",
    "acq_rel",
    "sc",
    "mmio",
    "cta",
    "cluster",
    "gpu",
    "sys",
    "gl",
    "ca",
    "cs",
    "lu",
    "wb",
    "wt",
    "nc",
    "L1",
    "L2",
    "L1::evict_normal",
    "L1::evict_unchanged",
    "L1::evict_first",
    "L1::evict_last",
    "L1::no_allocate",
    "L2::evict_normal",
    "L2::evict_unchanged",
    "L2::evict_first",
    "L2::evict_last",
    "L2::128B",
    "L2::256B",
    "fractional",
    "range",
    "noftz",
    "full",
    "r",
    "wrap",
    "row",
    "col",
    "tile",
    "bulk_group",
    "noComplete",
    "mbarrier::complete_tx::bytes",
    "mbarrier_init",
    "proxy",
    "alias",
    "tensormap",
    "tensormap::generic",
    "launch_dependents",
    "sync_restrict::shared::cta",
    "sync_restrict::shared::cluster",
    "async::generic",
};

static void index_words(Session *s, Map *known) {
    static const Word nothing = {"", WORD_FLAG, 0};
    for (int i = 0; i < COUNT_OF(modifiers); i++)
        *map_slot(s, known, modifiers[i].text, strlen(modifiers[i].text)) = (void *)&modifiers[i];
    for (int i = 0; i < COUNT_OF(without_effect); i++)
        *map_slot(s, known, without_effect[i], strlen(without_effect[i])) = (void *)&nothing;
}

PtxType sim_type_named(const char *word, size_t length) {
    for (const Word *m = modifiers; m->kind == WORD_TYPE; m++)
        if (strlen(m->text) == length && !memcmp(m->text, word, length))
            return m->value;
    return PTX_NONE;
}

static bool append(uint8_t *items, int capacity, uint32_t value) {
    for (int i = 0; i < capacity; i++)
        if (!items[i]) {
            items[i] = (uint8_t)value;
            return true;
        }
    return false;
}

static bool apply_word(Instr *in, const Word *word) {
    switch (word->kind) {
    case WORD_FLAG: in->flags |= word->value; break;
    case WORD_TYPE: return append(in->type, COUNT_OF(in->type), word->value);
    case WORD_SPACE: return append(in->space, COUNT_OF(in->space), word->value);
    case WORD_MODE: return append(in->mode, COUNT_OF(in->mode), word->value);
    case WORD_INTEGRAL: in->flags |= HAS_INTEGRAL; __attribute__((fallthrough));
    case WORD_ROUND: in->rounding = (uint8_t)word->value; break;
    case WORD_VECTOR: in->vector = (uint8_t)word->value; break;
    case WORD_RANK: in->rank = (uint8_t)word->value; break;
    }
    return true;
}

/* m16n8k16 or m8n8 */
static bool apply_shape(Instr *in, const char *word, size_t length) {
    uint16_t *sizes[] = {&in->m, &in->n, &in->k};
    size_t at = 0;
    for (int i = 0; i < 3 && at < length && word[at] == "mnk"[i]; i++)
        for (at++; at < length && word[at] >= '0' && word[at] <= '9' && *sizes[i] < 1000; at++)
            *sizes[i] = (uint16_t)(*sizes[i] * 10 + word[at] - '0');
    return at == length && in->m && in->n;
}

const char *sim_decode(Session *s, Map *known, Instr *in, const char *text, size_t length) {
    if (!known->count)
        index_words(s, known);
    size_t at = 0;
    for (int i = 0; i < COUNT_OF(mnemonics); i++) {
        size_t size = strlen(mnemonics[i].text);
        if (size > at && size <= length && !memcmp(text, mnemonics[i].text, size) &&
            (size == length || text[size] == '.')) {
            at = size;
            in->op = (uint8_t)i;
        }
    }
    in->text = tp_copy(s, text, length);
    if (!at)
        return tp_format(s, "the instruction `%s` is not modelled", in->text);
    in->vector = 1;
    while (at < length) {
        const char *word = text + at + 1, *dot = memchr(word, '.', length - at - 1);
        size_t size = dot ? (size_t)(dot - word) : length - at - 1;
        const Word *modifier = map_get(known, word, size);
        if (modifier ? !apply_word(in, modifier) : !apply_shape(in, word, size))
            return tp_format(s, "the modifier `.%.*s` of `%s` is not modelled", (int)size, word, in->text);
        at += size + 1;
    }
    if ((in->op == I_SETP || in->op == I_SET) && in->flags & (HAS_LO | HAS_HI)) {
        in->mode[1] = in->mode[0];
        in->mode[0] = in->flags & HAS_LO ? MODE_lt : MODE_gt;
    }
    in->model = mnemonics[in->op].model;
    if (in->op >= I_ADD && in->op <= I_MAX && ptx_is_float(in->type[0]))
        in->model = sim_floating;
    in->convergence = (uint8_t)mnemonics[in->op].convergence;
    return NULL;
}

PtxType sim_operand_type(const Instr *in, int operand) {
    switch (in->op) {
    case I_CVT:
    case I_CVT_PACK:
    case I_SET: return in->type[1];
    case I_SHL:
    case I_SHR:
    case I_BFE: return operand >= 2 ? PTX_U32 : in->type[0];
    case I_MAD: return operand == 3 && in->flags & HAS_WIDE ? PTX_B64 : in->type[0];
    case I_VOTE: return operand == 2 ? PTX_B32 : PTX_PRED;
    case I_SELP: return operand == 3 ? PTX_PRED : in->type[0];
    case I_SLCT: return in->type[operand == 3];
    case I_MMA:
        return in->type[operand & 3] == PTX_F64 || in->type[operand & 3] == PTX_F32 ? in->type[operand & 3] : PTX_B32;
    case I_WGMMA: return operand == 2 ? PTX_B64 : PTX_NONE;
    default: return in->type[0];
    }
}

static bool holds(const Operand *a, int bits, int register_bits) {
    for (int i = 0; i < a->count; i++)
        if (a->list[i].bits != register_bits)
            return false;
    return a->count * register_bits * LANES == bits;
}

static const char *check_matrices(const Instr *in) {
    int element = ptx_bits(in->type[1]), result = ptx_bits(in->type[0]), size = MAX(element, 32);
    int rows = in->op == I_WGMMA ? 16 : in->m;
    if (element < 8 || result < 16 || element != ptx_bits(in->type[2]) || !in->k || in->k > 32 || in->n % 8 ||
        in->n > 256)
        return "this shape is not modelled";
    bool fit = holds(&in->arg[0], rows * in->n * result, size);
    if (in->op == I_MMA) {
        if (in->n != 8 || (rows != 8 && rows != 16) || (rows == 8 && element == 16))
            return "this shape is not modelled";
        fit = fit && holds(&in->arg[1], rows * in->k * element, size) &&
              holds(&in->arg[2], 8 * in->k * element, size) &&
              holds(&in->arg[3], rows * 8 * ptx_bits(in->type[3]), size);
    } else {
        bool in_registers = in->arg[1].count > 1;
        int operands = !ptx_is_float(in->type[1]) ? 4 : element != 16 ? 6 : in_registers ? 7 : 8;
        fit = fit && in->m == 64 && in->k * element == 256 && element < 64 && in->arg_count == operands &&
              (!in_registers || holds(&in->arg[1], rows * 256, 32));
    }
    return fit ? NULL : "the operands do not fit the shape";
}

const char *sim_bind(Instr *in) {
    if (in->arg_count < mnemonics[in->op].operands)
        return "too few operands";
    const Operand *vector = NULL;
    switch (in->op) {
    case I_LD:
    case I_LDU:
    case I_LDMATRIX: vector = &in->arg[0]; break;
    case I_ST:
    case I_RED:
    case I_ST_ASYNC:
    case I_STMATRIX: vector = &in->arg[1]; break;
    case I_ATOM: vector = in->arg[0].count == in->vector ? &in->arg[2] : &in->arg[0]; break;
    case I_MMA:
    case I_WGMMA: in->whole = in->model; return check_matrices(in);
    default: break;
    }
    if (vector &&
        (vector->count != in->vector || ptx_bits(in->type[0]) < 8 || in->vector * ptx_bits(in->type[0]) > 256))
        return "the operands do not fit the vector size";
    if ((in->op == I_LDMATRIX || in->op == I_STMATRIX) &&
        (in->m != 8 || in->n != 8 || in->vector > 4 || in->type[0] != PTX_B16))
        return "this shape is not modelled";
    Model *faster = in->model == sim_read_timer ? NULL : sim_whole_warp_model(in);
    in->whole = faster ? faster : in->model;
    return NULL;
}
