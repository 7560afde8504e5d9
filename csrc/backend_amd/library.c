/* What the functions of libdevice become on AMD GPUs: a few instructions, or a function of ROCm's ocml. */
#include <math.h>

#include "backend_amd/amd.h"

static bool is_among(const char *name, const char *words) {
    size_t length = strlen(name);
    for (const char *at = strstr(words, name); at && length; at = strstr(at + 1, name))
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

/* libdevice's name, without the prefix and without the letters that only name the type. */
static const char *plain_name(Session *s, const Op *call) {
    static const char *const others[][2] = {{"cyl_bessel_i0", "i0"},   {"cyl_bessel_i1", "i1"}, {"normcdf", "ncdf"},
                                            {"normcdfinv", "ncdfinv"}, {"norm3d", "len3"},      {"norm4d", "len4"},
                                            {"rnorm3d", "rlen3"},      {"rnorm4d", "rlen4"},    {"powi", "pown"},
                                            {"isnand", "isnan"},       {"isinfd", "isinf"},     {"isfinited", "finite"},
                                            {"signbitd", "signbit"},   {"popcll", "popc"},      {"clzll", "clz"},
                                            {"brevll", "brev"},        {"llabs", "abs"},        {"fdivide", "divide"}};
    if (strncmp(call->text, "__nv_", strlen("__nv_")) != 0 || !call->operand_count)
        return "";
    char *name = tp_format(s, "%s", call->text + strlen("__nv_"));
    name += strncmp(name, "fast_", strlen("fast_")) ? 0 : strlen("fast_");
    if (*name && call->operands[0]->type->scalar == TY_F32 && name[strlen(name) - 1] == 'f')
        name[strlen(name) - 1] = 0;
    for (int i = 0; i < COUNT_OF(others); i++)
        if (!strcmp(name, others[i][0]))
            return others[i][1];
    return name;
}

static Reg on_floats(Emit *e, const char *name, int count, Reg *args) {
    if (count == 2 && LLVMTypeOf(args[0]) == LLVMTypeOf(args[1]))
        return !strcmp(name, "divide")     ? binary(e, LLVMFDiv, args[0], args[1])
               : !strcmp(name, "fmod")     ? emit_remainder(e, args[0], args[1])
               : !strcmp(name, "copysign") ? emit_intrinsic(e, "llvm.copysign", 2, args)
                                           : NULL;
    if (count != 1)
        return NULL;
    if (is_among(name, "rint nearbyint round trunc"))
        return emit_intrinsic(e, tp_format(&e->c->s, "llvm.%s", name), 1, args);
    if (is_among(name, "llrint llround"))
        return machine_of(e)->float_to_int(e, true, on_floats(e, name + 2, 1, args), e->i64);
    if (is_among(name, "float_as_int float_as_uint double_as_longlong"))
        return bits_of(e, args[0]);
    Reg test = !strcmp(name, "isnan")     ? test_float(e, LLVMRealUNO, args[0], 0)
               : !strcmp(name, "isinf")   ? test_float(e, LLVMRealOEQ, magnitude(e, args[0]), INFINITY)
               : !strcmp(name, "finite")  ? test_float(e, LLVMRealOLT, magnitude(e, args[0]), INFINITY)
               : !strcmp(name, "signbit") ? test_int(e, LLVMIntSLT, bits_of(e, args[0]), 0)
                                          : NULL;
    return test ? resize(e, test, e->i32, false) : NULL;
}

static Reg on_integer(Emit *e, const char *name, Reg x) {
    Reg defined_for_all = emit_const(e, TY_I1, 0);
    if (is_among(name, "int_as_float uint_as_float longlong_as_double"))
        return emit_bitcast(e, x, LLVMTypeOf(x) == e->i64 ? e->f64 : e->f32);
    if (!strcmp(name, "abs"))
        return emit_intrinsic(e, "llvm.abs", 2, REGS(x, defined_for_all));
    if (!strcmp(name, "brev"))
        return emit_intrinsic(e, "llvm.bitreverse", 1, &x);
    Reg count = !strcmp(name, "popc")  ? emit_intrinsic(e, "llvm.ctpop", 1, &x)
                : !strcmp(name, "clz") ? emit_intrinsic(e, "llvm.ctlz", 2, REGS(x, defined_for_all))
                                       : NULL;
    return count ? resize(e, count, e->i32, false) : NULL;
}

Reg amd_inline_call(Emit *e, const Op *call, Reg *args) {
    const char *name = plain_name(&e->c->s, call);
    Scalar scalar = *name ? call->operands[0]->type->scalar : TY_I1;
    if (scalar == TY_F32 || scalar == TY_F64)
        return on_floats(e, name, call->operand_count, args);
    return (scalar == TY_I32 || scalar == TY_I64) && call->operand_count == 1 ? on_integer(e, name, args[0]) : NULL;
}

const char *amd_library_symbol(Emit *e, const Op *call) {
    const char *name = plain_name(&e->c->s, call);
    return *name ? tp_format(&e->c->s, "__ocml_%s_%s", name, scalar_name(call->operands[0]->type->scalar)) : call->text;
}

/* ocml reads its settings from constants that the program defines. The linked functions must vanish into the kernel, as
 * the code object holds no calls. */
void amd_finish_library(Emit *e) {
    const struct {
        const char *name;
        int value;
    } settings[] = {{"__oclc_unsafe_math_opt", 0},
                    {"__oclc_finite_only_opt", 0},
                    {"__oclc_daz_opt", 0},
                    {"__oclc_correctly_rounded_sqrt32", 1},
                    {"__oclc_ISA_version", e->c->target->version}};
    for (int i = 0; i < COUNT_OF(settings); i++) {
        Reg global = LLVMGetNamedGlobal(e->module, settings[i].name);
        if (global)
            LLVMSetInitializer(global,
                               LLVMConstInt(LLVMGlobalGetValueType(global), (unsigned)settings[i].value, false));
    }
    for (Reg global = LLVMGetFirstGlobal(e->module); global; global = LLVMGetNextGlobal(global))
        if (!LLVMIsDeclaration(global))
            LLVMSetLinkage(global, LLVMInternalLinkage);
    unsigned always = LLVMGetEnumAttributeKindForName("alwaysinline", strlen("alwaysinline"));
    for (Reg function = LLVMGetFirstFunction(e->module); function; function = LLVMGetNextFunction(function))
        if (LLVMGetLinkage(function) == LLVMInternalLinkage) {
            LLVMRemoveEnumAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                                           LLVMGetEnumAttributeKindForName("noinline", strlen("noinline")));
            LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                                    LLVMCreateEnumAttribute(e->context, always, 0));
        }
}
