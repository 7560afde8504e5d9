/* The functions that the driver provides: vprintf and __assertfail. */
#include "sim/floats.h"

#include <stdio.h>

enum { MAX_TEXT = 4096 };

typedef struct Line {
    char text[MAX_TEXT];
    size_t length;
} Line;

static uint64_t read_value(Warp *w, uint32_t lane, Space space, uint64_t address, uint32_t bytes) {
    uint64_t value = 0;
    sim_read(w, lane, space, address, &value, bytes);
    return value;
}

static uint64_t parameter(Warp *w, uint32_t lane, const PtxFunction *f, int index) {
    return read_value(w, lane, SPACE_LOCAL, f->params.at[index].address, f->params.at[index].bytes >= 8 ? 8 : 4);
}

static void read_string(Warp *w, uint32_t lane, uint64_t address, Line *line) {
    for (line->length = 0; address && line->length < MAX_TEXT - 1; line->length++)
        if (!(line->text[line->length] = (char)read_value(w, lane, SPACE_GENERIC, address + line->length, 1)))
            break;
    line->text[line->length] = 0;
}

/* Each argument lies at the next multiple of its size. */
static uint64_t next_argument(Warp *w, uint32_t lane, uint64_t *cursor, uint32_t bytes) {
    *cursor = (*cursor + bytes - 1) / bytes * bytes + bytes;
    return read_value(w, lane, SPACE_GENERIC, *cursor - bytes, bytes);
}

/* Formats the conversion that begins at `at` and returns where it ends. */
static const char *convert(Warp *w, uint32_t lane, const char *at, uint64_t *cursor, Line *out) {
    size_t options = MIN(1 + strspn(at + 1, "-+ #0123456789."), 16), sizes = strspn(at + options, "hlzjt");
    char kind = at[options + sizes], format[24];
    bool integer = kind && strchr("diouxX", kind);
    snprintf(format, sizeof format, "%.*s%s%c", (int)options, at, integer ? "ll" : "", kind);
    char *end = out->text + out->length;
    size_t room = MAX_TEXT - out->length;
    int length;
    if (integer) {
        int bits = !sizes ? 32 : at[options] != 'h' ? 64 : sizes == 1 ? 16 : 8;
        uint64_t value = next_argument(w, lane, cursor, bits == 64 ? 8 : 4);
        length = snprintf(end, room, format, (long long)extend(value, bits, kind == 'd' || kind == 'i'));
    } else if (kind && strchr("fFeEgGaA", kind)) {
        length = snprintf(end, room, format, as_f64(next_argument(w, lane, cursor, 8)));
    } else if (kind == 'c') {
        length = snprintf(end, room, format, (int)next_argument(w, lane, cursor, 4));
    } else if (kind == 'p') {
        length = snprintf(end, room, "0x%llx", (unsigned long long)next_argument(w, lane, cursor, 8));
    } else if (kind == 's') {
        Line string;
        read_string(w, lane, next_argument(w, lane, cursor, 8), &string);
        length = snprintf(end, room, format, string.text);
    } else {
        length = snprintf(end, room, "%%");
        if (kind != '%')
            sizes = options = 0;
    }
    out->length += MIN((size_t)MAX(length, 0), room - 1);
    return at + options + sizes + 1;
}

static void print(Warp *w, uint32_t lane, const PtxFunction *f) {
    Line format, out;
    out.length = 0;
    read_string(w, lane, parameter(w, lane, f, 1), &format);
    uint64_t cursor = parameter(w, lane, f, 2);
    for (const char *at = format.text; *at && out.length < MAX_TEXT - 1;) {
        if (*at == '%')
            at = convert(w, lane, at, &cursor, &out);
        else
            out.text[out.length++] = *at++;
    }
    out.text[out.length] = 0;
    const SimLaunch *launch = w->run->launch;
    if (launch->print)
        launch->print(launch->context, out.text, out.length);
    sim_write(w, lane, SPACE_LOCAL, f->params.at[0].address, &(uint32_t){0}, sizeof(uint32_t));
}

static _Noreturn void fail_assertion(Warp *w, uint32_t lane, const PtxFunction *f) {
    Line message, file;
    read_string(w, lane, parameter(w, lane, f, 0), &message);
    read_string(w, lane, parameter(w, lane, f, 1), &file);
    sim_fault(w, lane, "%.500s:%u: device assertion failed: %.1000s", file.text, (unsigned)parameter(w, lane, f, 2),
              message.text);
}

bool sim_call_builtin(Warp *w, const PtxFunction *function, uint32_t mask) {
    if (!strcmp(function->name, "__assertfail") && function->params.count == 5)
        fail_assertion(w, first_lane(mask), function);
    if (strcmp(function->name, "vprintf") != 0 || function->params.count != 3)
        return false;
    EACH_ACTIVE (l, mask)
        print(w, l, function);
    return true;
}
