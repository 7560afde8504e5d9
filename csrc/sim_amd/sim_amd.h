/* The simulator of AMD GPUs: runs the LLVM IR that would go to LLVM's code generator, on host memory. */
#ifndef TP_SIM_AMD_SIM_AMD_H
#define TP_SIM_AMD_SIM_AMD_H

#include "sim/sim.h"

typedef struct AmdProgram AmdProgram;

/* As in sim/sim.h. The program is the first kernel of the module, and `processor` is a name such as gfx942. */
AmdProgram *amd_sim_parse(Session *s, const char *ir, const char *processor);
void amd_sim_run(Session *s, const AmdProgram *program, const SimLaunch *launch);
int amd_sim_parameter_count(const AmdProgram *program);
size_t amd_sim_parameter_bytes(const AmdProgram *program, int index);

#endif
