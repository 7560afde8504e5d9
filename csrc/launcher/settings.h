/* Targets and features by name, and what the environment asks of a compilation. */
#ifndef TP_LAUNCHER_SETTINGS_H
#define TP_LAUNCHER_SETTINGS_H

#include "launcher/common.h"

#include "ir/compile.h"

/* NULL with a ValueError that lists the targets. */
const Target *settings_target(const char *name);
/* Whether the variable is set to something other than "" or "0". */
bool settings_flag(const char *variable);
/* The Features that TILEPY_DISABLE names; -1 with a ValueError if one is unknown. */
int settings_disabled(uint64_t *features);
/* Those, and VARIANT_CHECKED under TILEPY_CHECK. */
int settings_changes(uint64_t *changes);
/* A tuple of names. */
PyObject *settings_feature_names(uint64_t features);

#endif
