/* Source lines in the machine code, for profilers and debuggers. They are written only on request. For the
 * explorer, the line numbers are the ops' stamps. */
#include <llvm-c/DebugInfo.h>

#include "lower/driver.h"

/* LLVM's DebugDirectivesOnly, which its C header lacks. The listed kinds mark the PTX as `debug`, and ptxas then
 * ignores setmaxnreg. */
enum { DIRECTIVES_ONLY = 3 };

/* ptxas knows no escapes in strings, so bytes that would need one are written as in a URL. */
static const char *plain_path(Session *s, const char *path) {
    Text text = {0};
    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        text_printf(s, &text, *at < ' ' || *at > '~' || strchr("\"\\%", *at) ? "%%%02X" : "%c", *at);
    return text.data ? text.data : "unknown";
}

static LLVMMetadataRef file_of(const Emit *e, const Loc *loc) {
    const Driver *d = e->driver;
    const char *path = plain_path(&e->c->s, loc->file ? loc->file : ""), *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    return LLVMDIBuilderCreateFile(d->lines, name, strlen(name), path, slash ? (size_t)(slash - path) : 0);
}

static void begin(Emit *e, const Loc *loc) {
    Driver *d = e->driver;
    const char flag[] = "Debug Info Version", producer[] = "tilepy", *name = e->c->symbol;
    LLVMAddModuleFlag(e->module, LLVMModuleFlagBehaviorWarning, flag, sizeof flag - 1,
                      LLVMValueAsMetadata(emit_i32(e, LLVMDebugMetadataVersion())));
    d->lines = LLVMCreateDIBuilder(e->module);
    LLVMMetadataRef file = file_of(e, loc);
    LLVMDIBuilderCreateCompileUnit(d->lines, LLVMDWARFSourceLanguageC, file, producer, sizeof producer - 1, true, "", 0,
                                   0, "", 0, (LLVMDWARFEmissionKind)DIRECTIVES_ONLY, 0, false, false, "", 0, "", 0);
    LLVMMetadataRef type = LLVMDIBuilderCreateSubroutineType(d->lines, file, NULL, 0, LLVMDIFlagZero);
    unsigned line = (unsigned)loc->line;
    LLVMSetSubprogram(e->function,
                      LLVMDIBuilderCreateFunction(d->lines, file, name, strlen(name), name, strlen(name), file, line,
                                                  type, false, true, line, LLVMDIFlagZero, true));
}

void emit_locate(Emit *e, const Loc *loc) {
    Driver *d = e->driver;
    e->loc = loc;
    if (!e->c->options.line_info || !loc)
        return;
    const Loc stamp = {.file = "stamps", .line = loc->stamp, .column = -1};
    loc = e->c->trace ? &stamp : loc;
    if (!d->lines)
        begin(e, e->c->kernel->loc && !e->c->trace ? e->c->kernel->loc : loc);
    const char *path = loc->file ? loc->file : "";
    void **scope = map_slot(&e->c->s, &d->line_scopes, path, strlen(path));
    if (!*scope)
        *scope = LLVMDIBuilderCreateLexicalBlockFile(d->lines, LLVMGetSubprogram(e->function), file_of(e, loc), 0);
    LLVMSetCurrentDebugLocation2(e->b, LLVMDIBuilderCreateDebugLocation(e->context, (unsigned)loc->line,
                                                                        (unsigned)loc->column + 1, *scope, NULL));
}

void line_info_finish(Driver *d) {
    if (d->lines) {
        LLVMDIBuilderFinalize(d->lines);
        LLVMDisposeDIBuilder(d->lines);
        d->lines = NULL;
    }
}
