/*
 * What occlum-dev and the preloaded library know of a session of `occlum-run --dev`.
 * cli/dev/ is the other side. None of this is part of occlum-load.
 */
#ifndef DEV_SESSION_H
#define DEV_SESSION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The variable's value is these words, and then options of occlum-load. */
#define SESSION "OCCLUM_DEV"
#define SESSION_VERSION "1"
#define SESSION_SEPARATOR "\037"
enum { AT_VERSION, AT_RUNNER, AT_PRELOAD, AT_EMULATOR, AT_FOLDER, AT_KEY, AT_OPTIONS };

/* The profile that the file's note names, or 0 if it is no program for the sandbox. */
uint32_t profile_of(const char *path);

/* Cuts `text` into at most `room` words, the last of which has the rest. Returns their number. */
size_t session_split(char *text, char **words, size_t room);

/* ---- signatures.c ---------------------------------------------------------------------------- */

/* Connects the signature check to the session's folder. `first` names the first program. */
void signatures_open(const char *folder, const char *first);

/* Whether a program got no signature, for a reason that has been shown. */
bool signatures_denied(void);

#endif
