/* Turns calls of intrinsics into steps. */
#include <stdlib.h>

#include "sim_amd/decoder.h"

#define NAME(code, name) name,
static const char *const integer_names[] = {INTEGER_FUNCTIONS(NAME) NULL};
static const char *const real_names[] = {REAL_FUNCTIONS(NAME) NULL};
static const char *const exchange_names[] = {EXCHANGES(NAME) NULL};
static const char *const special_names[] = {SPECIALS(NAME) NULL};
/* Hints, and waits for what the simulator does at once. */
static const char *const idle_names[] = {"assume",
                                         "lifetime",
                                         "experimental.noalias",
                                         "amdgcn.sched",
                                         "amdgcn.iglp",
                                         "amdgcn.s.setprio",
                                         "amdgcn.s.sleep",
                                         "amdgcn.s.waitcnt",
                                         "amdgcn.s.wait",
                                         "amdgcn.wave.barrier",
                                         "amdgcn.s.barrier.signal",
                                         NULL};

/* Whether the name is `stem`, perhaps with suffixes. */
static bool is_named(const char *name, const char *stem) {
    size_t length = strlen(stem);
    return !strncmp(name, stem, length) && (!name[length] || name[length] == '.');
}

static int find_name(const char *name, const char *const *stems) {
    for (int i = 0; stems[i]; i++)
        if (is_named(name, stems[i]))
            return i;
    return -1;
}

static bool flag_operand(const Decoder *d, int index) {
    return !LLVMIsNull(LLVMGetOperand(d->instruction, (unsigned)index));
}

/* Reads the format that `*text` starts with. gfx942 alone has the fp8 types without infinity and negative zero. */
static Format read_format(Decoder *d, const char **text, int *bits) {
    static const struct {
        const char *name;
        Format format;
        int bits;
    } formats[] = {{"f16", AS_F16, 16}, {"bf16", AS_BF16, 16}, {"f32", AS_F32, 32},
                   {"f64", AS_F64, 64}, {"xf32", AS_TF32, 32}, {"i8", AS_I8, 8},
                   {"iu8", AS_U8, 8},   {"fp8", AS_E4M3, 8},   {"bf8", AS_E5M2, 8}};
    *text += **text == '.';
    for (int i = 0; i < COUNT_OF(formats); i++) {
        if (!is_named(*text, formats[i].name))
            continue;
        *text += strlen(formats[i].name);
        *bits = formats[i].bits;
        Format format = formats[i].format;
        if (strcmp(d->processor, "gfx942") != 0)
            return format;
        return format == AS_E4M3 ? AS_E4M3_FNUZ : format == AS_E5M2 ? AS_E5M2_FNUZ : format;
    }
    decode_refuse(d, d->instruction);
}

static Slots operand_in(Decoder *d, int index, int bits) {
    return decode_recut(d, decode_operand(d, index), decode_bits(d, decode_operand_type(d, index)), bits);
}

/* `shape` is such as "f32.16x16x32.fp8.bf8". */
static Slots multiply(Decoder *d, WaveStep step, const char *shape, bool is_wmma) {
    Product *p = NEW(d->s, Product);
    p->unit = !is_wmma ? UNIT_MFMA : strncmp(d->processor, "gfx11", 5) ? UNIT_WMMA_12 : UNIT_WMMA_11;
    char *end;
    p->size = (int)strtol(shape + strcspn(shape, ".") + 1, &end, 10);
    if ((p->size != 16 && p->size != 32) || strtol(end + 1, &end, 10) != p->size ||
        is_wmma != (d->program->lanes == 32))
        decode_refuse(d, d->instruction);
    p->depth = (int)strtol(end + 1, &end, 10);
    const char *rest = end;
    int bits, a = 0, b = 1, c = 2;
    p->a = p->b = read_format(d, &rest, &bits);
    if (p->a == AS_U8) {
        p->a = flag_operand(d, 0) ? AS_I8 : AS_U8;
        p->b = flag_operand(d, 2) ? AS_I8 : AS_U8;
        p->clamps = flag_operand(d, 5);
        a = 1, b = 3, c = 4;
    } else if (bits == 8 && p->a != AS_I8) {
        p->b = read_format(d, &rest, &bits);
    }
    Slots factors = decode_concatenate(d, operand_in(d, a, bits), operand_in(d, b, bits)), sums = decode_operand(d, c);
    int lanes = d->program->lanes, copies = p->unit == UNIT_WMMA_11 ? 2 : 1;
    bool is_modified = !is_wmma && (flag_operand(d, 3) || flag_operand(d, 4) || flag_operand(d, 5));
    if (is_modified || step.bits < 32 || p->depth > 64 || factors.count * lanes != 2 * copies * p->size * p->depth ||
        sums.count * lanes != p->size * p->size)
        decode_refuse(d, d->instruction);
    step.action = DO_MATRIX;
    step.product = p;
    return decode_step(d, step, decode_concatenate(d, factors, sums), sums.count);
}

/* The inputs are the descriptor, the lane's offset and the wave's, then any data. */
static Slots access_buffer(Decoder *d, Action action, int count) {
    int first = action != DO_LOAD;
    LLVMTypeRef type = first ? decode_operand_type(d, 0) : LLVMTypeOf(d->instruction);
    WaveStep step = {action, BUFFER_SPACE, decode_bits(d, type),
                     .access = {1, LLVMAtomicRMWBinOpFAdd, action == DO_ATOMIC}};
    step.from = step.to = decode_format(type);
    Slots inputs = decode_concatenate(d, decode_operand(d, first),
                                      SLOTS(decode_operand(d, first + 1).at[0], decode_operand(d, first + 2).at[0]));
    return decode_step(d, step, first ? decode_concatenate(d, inputs, decode_operand(d, 0)) : inputs, count);
}

static Slots describe_buffer(Decoder *d) {
    LLVMValueRef flags = LLVMGetOperand(d->instruction, 3);
    bool is_raw = LLVMIsAConstantInt(flags) &&
                  LLVMConstIntGetZExtValue(flags) == (d->program->lanes == 64 ? 0x27000 : 0x31027000);
    if (!is_raw || flag_operand(d, 1))
        decode_refuse(d, d->instruction);
    return decode_concatenate(d, decode_operand(d, 0), decode_operand(d, 2));
}

static Slots load_transposed(Decoder *d, int bits) {
    WaveStep load = {DO_LOAD, LDS_SPACE, 64, .access = {.alignment = 8}};
    Slots rows = decode_step(d, load, decode_operand(d, 0), 1);
    return decode_recut(d, decode_step(d, (WaveStep){DO_EXCHANGE, FN_TRANSPOSE, .bits = 64}, rows, 1), 64, bits);
}

/* `name` is such as "f32.fp8" or "bf8.f32". A flag picks the half of the word that holds the two bytes. */
static Slots convert_fp8(Decoder *d, const char *name) {
    int from_bits, to_bits;
    WaveStep step = {DO_REAL, FN_SAME, .to = read_format(d, &name, &to_bits)};
    step.from = read_format(d, &name, &from_bits);
    step.bits = to_bits;
    bool widens = from_bits == 8;
    if (from_bits + to_bits != 40 || !strcmp(d->processor, "gfx90a") || !strncmp(d->processor, "gfx11", 5))
        decode_refuse(d, d->instruction);
    Slots bytes = operand_in(d, widens ? 0 : 2, 8), floats = decode_fresh(d, 2);
    for (int i = 0; i < 2; i++) {
        int *byte = &bytes.at[2 * flag_operand(d, widens ? 1 : 3) + i];
        *(widens ? &floats.at[i] : byte) = decode_step(d, step, widens ? SLOTS(*byte) : decode_operand(d, i), 1).at[0];
    }
    return widens ? floats : decode_recut(d, bytes, 8, 32);
}

static Slots exchange(Decoder *d, WaveStep step, int operand_count, int count) {
    step.action = DO_EXCHANGE;
    if (step.variant != FN_SWAP_16 && step.variant != FN_SWAP_32)
        return decode_each(d, step, operand_count, count);
    return decode_step(d, step, decode_concatenate(d, decode_operand(d, 0), decode_operand(d, 1)), 2);
}

static Slots split_float(Decoder *d, WaveStep step, int count) {
    step.to = step.from;
    Slots fractions = decode_each(d, step, 1, count / 2);
    return decode_concatenate(d, fractions, decode_each(d, (WaveStep){DO_EXPONENT, .from = step.from}, 1, count / 2));
}

static Slots call_listed(Decoder *d, const char *name, WaveStep step, int count) {
    int operand_count = (int)LLVMGetNumArgOperands(d->instruction);
    step.variant = find_name(name, integer_names);
    if (step.variant >= 0) {
        step.action = DO_INTEGER_FUNCTION;
        int result_bits = step.bits;
        step.bits = decode_bits(d, decode_operand_type(d, 0));
        Slots results = decode_each(d, step, operand_count, count);
        for (int i = 0; i < count && result_bits != step.bits; i++)
            results.at[i] =
                decode_step(d, (WaveStep){DO_SIGN_EXTEND, step.bits, .bits = result_bits}, SLOTS(results.at[i]), 1)
                    .at[0];
        return results;
    }
    step.variant = find_name(name, real_names);
    if (step.variant >= 0) {
        step.action = DO_REAL;
        return step.variant == FN_FRACTION ? split_float(d, step, count) : decode_each(d, step, operand_count, count);
    }
    step.variant = find_name(name, exchange_names);
    if (step.variant >= 0)
        return exchange(d, step, operand_count, count);
    step.variant = find_name(name, special_names);
    if (step.variant < 0)
        decode_refuse(d, d->instruction);
    step.action = DO_SPECIAL;
    return decode_step(d, step, (Slots){0}, 1);
}

static Slots control(Decoder *d, Action action) {
    return decode_step(d, (WaveStep){.action = action}, (Slots){0}, 0);
}

Slots decode_call(Decoder *d) {
    size_t length;
    const char *name = LLVMGetValueName2(LLVMGetCalledValue(d->instruction), &length);
    if (!length || !is_named(name, "llvm"))
        decode_refuse(d, d->instruction);
    name += strlen("llvm.");
    if (find_name(name, idle_names) >= 0)
        return (Slots){0};
    if (!strcmp(name, "amdgcn.s.barrier") || !strcmp(name, "amdgcn.s.barrier.wait"))
        return control(d, DO_BARRIER);
    if (!strcmp(name, "amdgcn.endpgm") || !strcmp(name, "trap"))
        return control(d, name[0] == 't' ? DO_TRAP : DO_END_WAVE);
    LLVMTypeRef type = LLVMTypeOf(d->instruction);
    int count = decode_slot_count(type);
    WaveStep step = {
        .bits = decode_bits(d, type), .from = decode_format(decode_operand_type(d, 0)), .to = decode_format(type)};
    if (is_named(name, "amdgcn.mfma") || is_named(name, "amdgcn.wmma"))
        return multiply(d, step, name + strlen("amdgcn.mfma."), is_named(name, "amdgcn.wmma"));
    if (is_named(name, "amdgcn.cvt.pk"))
        return convert_fp8(d, name + strlen("amdgcn.cvt.pk"));
    if (is_named(name, "amdgcn.make.buffer.rsrc"))
        return describe_buffer(d);
    if (is_named(name, "amdgcn.raw.ptr.buffer.load") && count)
        return access_buffer(d, DO_LOAD, count);
    if (is_named(name, "amdgcn.raw.ptr.buffer.store"))
        return access_buffer(d, DO_STORE, count);
    if (is_named(name, "amdgcn.raw.ptr.buffer.atomic.fadd"))
        return access_buffer(d, DO_ATOMIC, count);
    if (is_named(name, "amdgcn.ds.read.tr16.b64"))
        return load_transposed(d, step.bits);
    if (is_named(name, "fptosi.sat") || is_named(name, "fptoui.sat")) {
        step.action = DO_TO_INTEGER;
        step.variant = CONVERT_SATURATES | (is_named(name, "fptosi") ? CONVERT_SIGNED : 0);
        return decode_each(d, step, 1, count);
    }
    if (is_named(name, "is.fpclass") || is_named(name, "amdgcn.class")) {
        step.action = DO_REAL_CLASS;
        return decode_each(d, step, 2, count);
    }
    return call_listed(d, name, step, count);
}
