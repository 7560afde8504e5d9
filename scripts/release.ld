/* Nothing unwinds through LLVM, which is built without exceptions, and its tables are 5% of the wheel. */
SECTIONS { /DISCARD/ : { *libLLVM*.a:(.eh_frame) } } INSERT AFTER .text;
