/* The text with which an exported C file starts. build.mk names the same files. */
#define EMBED(file) ".incbin \"csrc/" file "\"\n"

/* clang-format off */
__asm__(".pushsection .rodata\n"
        ".globl standalone_text\n"
        ".hidden standalone_text\n"
        "standalone_text:\n"
        EMBED("ir/plan.h")
        EMBED("ir/plan.c")
        EMBED("launcher/cuda_api.h")
        EMBED("launcher/standalone.h")
        ".byte 0\n"
        ".popsection");
/* clang-format on */
