/* Code that is not ours: functions of libdevice, linked on demand, and the user's inline assembly. */
#include <llvm-c/BitReader.h>
#include <llvm-c/Linker.h>
#include <stdlib.h>

#include "lower/arithmetic.h"
#include "lower/driver.h"

/* ---- libdevice ---- */

static const char *library_name(const Emit *e) {
    return target_is_amd(e->c->target) ? "ocml" : "libdevice";
}

/* Only the table of contents is read here; linking reads the functions that are called. */
static LLVMModuleRef open_library(Emit *e, const Op *op) {
    Driver *d = e->driver;
    const char *path = e->c->options.libdevice_path;
    if (d->library)
        return d->library;
    if (!path && target_is_amd(e->c->target))
        SOURCE_ERROR(e->c, op->loc,
                     "%s needs AMD's ocml.bc, which was not found; install ROCm's device libraries or set TILEPY_OCML",
                     op->text);
    if (!path)
        SOURCE_ERROR(e->c, op->loc,
                     "%s needs NVIDIA's libdevice.10.bc, which was not found; install the CUDA toolkit or "
                     "`pip install tilepy[cuda]`",
                     op->text);
    LLVMMemoryBufferRef buffer = NULL;
    char *message = NULL;
    if (LLVMCreateMemoryBufferWithContentsOfFile(path, &buffer, &message)) {
        const char *reason = tp_format(&e->c->s, "%s", message);
        LLVMDisposeMessage(message);
        SOURCE_ERROR(e->c, op->loc, "%s needs %s, but %s cannot be read: %s", op->text, library_name(e), path, reason);
    }
    if (LLVMGetBitcodeModuleInContext2(e->context, buffer, &d->library)) {
        LLVMDisposeMemoryBuffer(buffer);
        SOURCE_ERROR(e->c, op->loc, "%s needs %s, but %s is not LLVM bitcode", op->text, library_name(e), path);
    }
    return d->library;
}

static bool inline_calls(Emit *e, const Op *op, int count, Reg *const *inputs, Reg *out) {
    Reg *args = NEW_ARRAY(&e->c->s, Reg, op->operand_count);
    for (int i = 0; i < count; i++) {
        for (int k = 0; k < op->operand_count; k++)
            args[k] = inputs[k][i];
        out[i] = machine_of(e)->inline_call(e, op, args);
        if (!out[i] || LLVMTypeOf(out[i]) != emit_type(e, op->results[0]->type->scalar))
            return false;
    }
    return true;
}

void emit_extern(Emit *e, const Op *op, int count, Reg *const *inputs, Reg *out) {
    if (machine_of(e)->inline_call && inline_calls(e, op, count, inputs, out))
        return;
    const char *symbol = machine_of(e)->library_symbol ? machine_of(e)->library_symbol(e, op) : op->text;
    Reg function = LLVMGetNamedFunction(open_library(e, op), symbol);
    if (!function || LLVMIsDeclaration(function) || LLVMGetLinkage(function) == LLVMInternalLinkage)
        SOURCE_ERROR(e->c, op->loc, "%s has no function %s", library_name(e), op->text);
    LLVMTypeRef type = LLVMGlobalGetValueType(function), result = LLVMGetReturnType(type);
    LLVMTypeRef wanted = emit_type(e, op->results[0]->type->scalar);
    bool is_test = wanted == e->i1 && result == e->i32;
    bool fits = (int)LLVMCountParamTypes(type) == op->operand_count && (result == wanted || is_test);
    LLVMTypeRef *params = NEW_ARRAY(&e->c->s, LLVMTypeRef, LLVMCountParamTypes(type));
    LLVMGetParamTypes(type, params);
    for (int k = 0; fits && k < op->operand_count; k++)
        fits = params[k] == LLVMTypeOf(inputs[k][0]);
    if (!fits) {
        char *printed = LLVMPrintTypeToString(type);
        const char *text = tp_format(&e->c->s, "%s", printed);
        LLVMDisposeMessage(printed);
        SOURCE_ERROR(e->c, op->loc, "the types of this call differ from those of %s's %s: %s", library_name(e),
                     op->text, text);
    }
    Reg *args = NEW_ARRAY(&e->c->s, Reg, op->operand_count);
    for (int i = 0; i < count; i++) {
        for (int k = 0; k < op->operand_count; k++)
            args[k] = inputs[k][i];
        out[i] = emit_call(e, symbol, result, op->operand_count, args);
        if (is_test)
            out[i] = test_int(e, LLVMIntNE, out[i], 0);
    }
}

bool foreign_link(Driver *d) {
    LLVMModuleRef library = d->library, module = d->e.module;
    if (!library)
        return false;
    d->library = NULL;
    LLVMSetTarget(library, LLVMGetTarget(module));
    LLVMSetDataLayout(library, LLVMGetDataLayoutStr(module));
    for (Reg function = LLVMGetFirstFunction(library); function; function = LLVMGetNextFunction(function))
        if (!LLVMIsDeclaration(function) && LLVMGetLinkage(function) == LLVMExternalLinkage)
            LLVMSetLinkage(function, LLVMLinkOnceODRLinkage);
    /* libdevice asks this flag whether to flush subnormal f32 values; Triton says yes. */
    const char flag[] = "nvvm-reflect-ftz";
    LLVMAddModuleFlag(module, LLVMModuleFlagBehaviorOverride, flag, sizeof flag - 1,
                      LLVMValueAsMetadata(emit_i32(&d->e, 1)));
    if (LLVMLinkModules2(module, library))
        INTERNAL_ERROR(d->c, d->c->kernel->loc, "cannot link libdevice: %s", d->error ? d->error : "no reason given");
    for (Reg function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function))
        if (LLVMGetLinkage(function) == LLVMLinkOnceODRLinkage)
            LLVMSetLinkage(function, LLVMInternalLinkage);
    if (machine_of(&d->e)->finish_library)
        machine_of(&d->e)->finish_library(&d->e);
    return true;
}

/* ---- Inline assembly ---- */

/* One use takes `pack` elements of each operand and result. Narrow elements share registers of up to 32 bits. */
typedef struct UserAsm {
    const char *constraints, *text;
    int pack, outputs, inputs;
    LLVMTypeRef *registers; /* by constraint; NULL where any type serves */
} UserAsm;

static int per_register(const UserAsm *a, const Value *value) {
    Scalar scalar = value->type->scalar;
    return scalar == TY_I1 ? 1 : MIN(MAX(32 / scalar_bits(scalar), 1), a->pack);
}

static int count_registers(Emit *e, const Op *op, const UserAsm *a, int count, Value *const *values) {
    int registers = 0;
    for (int k = 0; k < count; k++) {
        int share = per_register(a, values[k]);
        if (a->pack % share || !is_pow2((uint64_t)share))
            SOURCE_ERROR(e->c, op->loc, "inline assembly: pack=%d does not fill whole registers with %s elements",
                         a->pack, scalar_name(values[k]->type->scalar));
        registers += a->pack / share;
    }
    return registers;
}

static LLVMTypeRef register_type(Emit *e, const Op *op, const UserAsm *a, const char *code, bool is_input) {
    char *end = NULL;
    long tied = strtol(code, &end, 10);
    if (is_input && code[0] >= '0' && code[0] <= '9' && !*end && tied < a->outputs)
        return a->registers[tied];
    if (target_is_amd(e->c->target)) {
        if (strcmp(code, "v") != 0 && strcmp(code, "s") != 0)
            SOURCE_ERROR(e->c, op->loc, "inline assembly: unknown constraint '%s'; %s takes v, s or an output's number",
                         code, e->c->target->name);
        return e->i32;
    }
    switch (code[0] && !code[1] ? code[0] : 0) {
    case 'b': return e->i1;
    case 'c':
    case 'h': return e->i16;
    case 'r': return e->i32;
    case 'l':
    case 'N': return e->i64;
    case 'f': return e->f32;
    case 'd': return e->f64;
    case 'n':
    case 'i':
        if (is_input)
            return NULL;
        break;
    default: break;
    }
    SOURCE_ERROR(e->c, op->loc,
                 "inline assembly: unknown constraint '%s'; use b, h, r, l, f, d, n or an output's number", code);
}

/* LLVM survives neither a malformed reference to an operand nor an output with two inputs tied to it. */
static void check_references(Emit *e, const Op *op, const UserAsm *a) {
    for (const char *at = strchr(a->text, '$'); at; at = strchr(at, '$')) {
        if (at[1] == '$' || !strncmp(at, "${:uid}", 7)) {
            at += 2;
            continue;
        }
        const char *digits = at + 1 + (at[1] == '{');
        char *end = NULL;
        long number = strtol(digits, &end, 10);
        if (*digits < '0' || *digits > '9' || number >= a->outputs + a->inputs || (at[1] == '{' && *end != '}'))
            SOURCE_ERROR(e->c, op->loc, "inline assembly: '%.*s' names none of its %d operands; write $$ for a $",
                         (int)MAX(end - at, 1), at, a->outputs + a->inputs);
        at = end;
    }
    bool *tied = NEW_ARRAY(&e->c->s, bool, a->outputs);
    for (const char *at = strchr(a->constraints, ','); at; at = strchr(at + 1, ',')) {
        if (at[1] < '0' || at[1] > '9')
            continue;
        long output = strtol(at + 1, NULL, 10);
        if (tied[output])
            SOURCE_ERROR(e->c, op->loc, "inline assembly: two inputs are tied to output %ld", output);
        tied[output] = true;
    }
}

static UserAsm parse_user_asm(Emit *e, const Op *op) {
    Session *s = &e->c->s;
    size_t length = strcspn(op->text, "\n");
    UserAsm a = {.text = op->text + length + (op->text[length] != 0), .pack = (int)MAX(op->attr[ASM_PACK], 1)};
    char *list = tp_alloc(s, length + 1);
    for (size_t from = 0, to = 0; from < length; from++)
        if (op->text[from] != ' ')
            list[to++] = op->text[from];
    a.constraints = tp_format(s, "%s", list);
    a.registers = NEW_ARRAY(s, LLVMTypeRef, length + 1);
    bool clobbers = false;
    for (char *code = NULL; *a.constraints && (code = strsep(&list, ","));) {
        if (code[0] == '~' && code[1] == '{' && code[strlen(code) - 1] == '}') {
            clobbers = true;
        } else if (clobbers || (code[0] == '=' && a.inputs)) {
            SOURCE_ERROR(e->c, op->loc, "inline assembly: constraints list outputs, then inputs, then clobbers");
        } else if (code[0] == '=') {
            a.registers[a.outputs] = register_type(e, op, &a, code + 1 + (code[1] == '&'), false);
            a.outputs++;
        } else {
            a.registers[a.outputs + a.inputs] = register_type(e, op, &a, code, true);
            a.inputs++;
        }
    }
    int outputs = count_registers(e, op, &a, op->result_count, op->results);
    int inputs = count_registers(e, op, &a, op->operand_count, op->operands);
    if (a.outputs != outputs || a.inputs != inputs)
        SOURCE_ERROR(
            e->c, op->loc,
            "inline assembly: the constraints name %d outputs and %d inputs, but with pack=%d there are %d and %d",
            a.outputs, a.inputs, a.pack, outputs, inputs);
    check_references(e, op, &a);
    return a;
}

static LLVMTypeRef same_width_int(Emit *e, LLVMTypeRef type) {
    return type == e->f32 ? e->i32 : type == e->f64 ? e->i64 : type;
}

void emit_user_asm(Emit *e, const Op *op, int count, Reg *const *inputs, Reg **outputs) {
    UserAsm a = parse_user_asm(e, op);
    for (int k = 0; target_is_amd(e->c->target) && k < op->operand_count + op->result_count; k++)
        if (scalar_bits((k < op->operand_count ? op->operands[k] : op->results[k - op->operand_count])->type->scalar) >
            32)
            SOURCE_ERROR(e->c, op->loc, "inline assembly: on AMD GPUs, elements have at most 32 bits");
    if (!e->driver->user_asm)
        e->driver->user_asm = op->loc;
    LLVMTypeRef result = a.outputs == 0 ? e->none
                         : a.outputs == 1
                             ? a.registers[0]
                             : LLVMStructTypeInContext(e->context, a.registers, (unsigned)a.outputs, false);
    Reg *args = NEW_ARRAY(&e->c->s, Reg, a.inputs);
    for (int first = 0; first < count; first += a.pack) {
        Reg elements[4] = {0};
        int n = 0;
        for (int k = 0; k < op->operand_count; k++) {
            Scalar scalar = op->operands[k]->type->scalar;
            for (int share = per_register(&a, op->operands[k]), at = first; at < first + a.pack; at += share, n++) {
                for (int i = 0; i < share; i++)
                    elements[i] = at + i < count ? inputs[k][at + i] : emit_const(e, scalar, 0);
                LLVMTypeRef type = a.registers[a.outputs + n];
                Reg packed = emit_pack(e, scalar, share, elements);
                if (!type && !LLVMIsAConstantInt(packed))
                    SOURCE_ERROR(e->c, op->loc, "inline assembly: the constraints n and i take only constants");
                args[n] = type ? emit_bitcast(e, resize(e, packed, same_width_int(e, type), false), type) : packed;
            }
        }
        Reg call = emit_asm(e, a.text, a.constraints, result, a.inputs, args, !op->attr[ASM_PURE]);
        n = 0;
        for (int k = 0; k < op->result_count; k++) {
            Scalar scalar = op->results[k]->type->scalar;
            for (int share = per_register(&a, op->results[k]), at = first; at < first + a.pack; at += share, n++) {
                Reg word = a.outputs == 1 ? call : LLVMBuildExtractValue(e->b, call, (unsigned)n, "");
                word = emit_bitcast(e, word, same_width_int(e, a.registers[n]));
                LLVMTypeRef packed = emit_type(e, scalar_int_of_bits(8 * scalar_bytes(scalar) * share));
                emit_unpack(e, scalar, share, resize(e, word, packed, false), elements);
                for (int i = 0; i < share && at + i < count; i++)
                    outputs[k][at + i] = elements[i];
            }
        }
    }
}
