/* Turns LLVM's relocatable object into the shared object that HIP loads, without a linker. The kernel calls nothing and
 * all its data is constant, so each section stays where it is, at an address equal to its offset in the file. */
#include <elf.h>

#include "backend_amd/amd.h"

enum { R_AMDGPU_REL32 = 4, R_AMDGPU_REL64 = 5, R_AMDGPU_REL32_LO = 10, R_AMDGPU_REL32_HI = 11 };
enum { R_AMDGPU_ABS64 = 3, R_AMDGPU_ABS32 = 6, PAGE = 4096 };

typedef struct Object {
    Compile *c;
    char *bytes;
    Elf64_Ehdr *header;
    Elf64_Shdr *sections, *symbol_table, *note;
    Elf64_Sym *symbols;
    uint64_t loaded_end; /* of the sections that the GPU needs */
} Object;

static void place_sections(Object *o) {
    for (Elf64_Shdr *section = o->sections; section < o->sections + o->header->e_shnum; section++) {
        if (section->sh_type == SHT_SYMTAB)
            o->symbol_table = section;
        if (section->sh_type == SHT_NOTE)
            o->note = section;
        if (!(section->sh_flags & SHF_ALLOC))
            continue;
        if (section->sh_size && (section->sh_flags & SHF_WRITE || section->sh_offset % MAX(section->sh_addralign, 1)))
            INTERNAL_ERROR(o->c, o->c->kernel->loc, "a section of the object file cannot stay where it is");
        section->sh_addr = section->sh_offset;
        o->loaded_end = MAX(o->loaded_end, section->sh_offset + section->sh_size);
    }
    if (!o->symbol_table || !o->note)
        INTERNAL_ERROR(o->c, o->c->kernel->loc, "the object file lacks symbols or metadata");
    o->symbols = (Elf64_Sym *)(o->bytes + o->symbol_table->sh_offset);
    for (uint64_t i = 0; i < o->symbol_table->sh_size / sizeof(Elf64_Sym); i++)
        if (o->symbols[i].st_shndx != SHN_UNDEF && o->symbols[i].st_shndx < o->header->e_shnum)
            o->symbols[i].st_value += o->sections[o->symbols[i].st_shndx].sh_addr;
}

static void relocate(const Object *o, const Elf64_Shdr *section, const Elf64_Rela *relocation) {
    const Elf64_Sym *symbol = &o->symbols[ELF64_R_SYM(relocation->r_info)];
    if (symbol->st_shndx == SHN_UNDEF)
        INTERNAL_ERROR(o->c, o->c->kernel->loc, "the code needs %s, which it does not hold",
                       o->bytes + o->sections[o->symbol_table->sh_link].sh_offset + symbol->st_name);
    uint64_t place = section->sh_offset + relocation->r_offset, type = ELF64_R_TYPE(relocation->r_info);
    uint64_t value = symbol->st_value + (uint64_t)relocation->r_addend;
    bool is_relative =
        type == R_AMDGPU_REL32 || type == R_AMDGPU_REL64 || type == R_AMDGPU_REL32_LO || type == R_AMDGPU_REL32_HI;
    if (!is_relative && (section->sh_flags & SHF_ALLOC || (type != R_AMDGPU_ABS32 && type != R_AMDGPU_ABS64)))
        INTERNAL_ERROR(o->c, o->c->kernel->loc, "the object file has a relocation of type %d", (int)type);
    value = (value - (is_relative ? place : 0)) >> (type == R_AMDGPU_REL32_HI ? 32 : 0);
    memcpy(o->bytes + place, &value, type == R_AMDGPU_REL64 || type == R_AMDGPU_ABS64 ? 8 : 4);
}

/* The loader looks kernels up in a table of dynamic symbols. The first table of relocations gives its header to that.
 */
static void apply_relocations(const Object *o) {
    bool has_dynamic_symbols = false;
    for (Elf64_Shdr *table = o->sections; table < o->sections + o->header->e_shnum; table++) {
        if (table->sh_type != SHT_RELA)
            continue;
        for (uint64_t i = 0; i < table->sh_size / sizeof(Elf64_Rela); i++)
            relocate(o, &o->sections[table->sh_info], (const Elf64_Rela *)(o->bytes + table->sh_offset) + i);
        Elf64_Word name = table->sh_name;
        *table = has_dynamic_symbols ? (Elf64_Shdr){.sh_offset = table->sh_offset} : *o->symbol_table;
        table->sh_name = name;
        table->sh_type = has_dynamic_symbols ? SHT_PROGBITS : SHT_DYNSYM;
        has_dynamic_symbols = true;
    }
}

/* The unsigned integer after a key of the metadata, which is MessagePack. */
static int metadata_number(const Object *o, const char *key) {
    enum { UINT8 = 0xCC, UINT32 = 0xCE };
    const uint8_t *at = (const uint8_t *)o->bytes + o->note->sh_offset, *end = at + o->note->sh_size;
    size_t length = strlen(key);
    while (at + length < end && memcmp(at, key, length) != 0)
        at++;
    if (at + length >= end || at[length] > UINT32)
        INTERNAL_ERROR(o->c, o->c->kernel->loc, "the kernel's metadata lacks %s", key);
    at += length;
    int number = *at < UINT8 ? *at : 0;
    for (int i = 0; *at >= UINT8 && i < 1 << (*at - UINT8); i++)
        number = number << 8 | at[1 + i];
    return number;
}

/* The loader takes the end of the section headers for that of the file, so the program headers go before them. */
void amd_link(Compile *c) {
    Object o = {.c = c, .bytes = tp_copy(&c->s, c->binary.data, c->binary.length)};
    o.header = (Elf64_Ehdr *)o.bytes;
    o.sections = (Elf64_Shdr *)(o.bytes + o.header->e_shoff);
    place_sections(&o);
    apply_relocations(&o);
    if (metadata_number(&o, ".group_segment_fixed_size"))
        INTERNAL_ERROR(c, c->kernel->loc, "LLVM has put something of its own into shared memory");
    c->registers = metadata_number(&o, ".vgpr_count");
    c->spill_bytes = metadata_number(&o, ".private_segment_fixed_size");
    uint64_t note = o.note->sh_offset;
    const Elf64_Phdr segments[] = {
        {PT_LOAD, PF_R | PF_X, 0, 0, 0, o.loaded_end, o.loaded_end, PAGE},
        {PT_NOTE, PF_R, note, note, note, o.note->sh_size, o.note->sh_size, 4},
    };
    o.header->e_type = ET_DYN;
    o.header->e_phoff = o.header->e_shoff;
    o.header->e_phentsize = sizeof *segments;
    o.header->e_phnum = COUNT_OF(segments);
    o.header->e_shoff += sizeof segments;
    c->binary = (Text){0};
    text_append(&c->s, &c->binary, o.bytes, o.header->e_phoff);
    text_append(&c->s, &c->binary, (const char *)segments, sizeof segments);
    text_append(&c->s, &c->binary, (const char *)o.sections, o.header->e_shnum * sizeof *o.sections);
}
