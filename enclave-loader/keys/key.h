/* An image's key, from PATH, file:PATH, env:NAME or cmd:COMMAND; or "passphrase:" for no key at all. */
#ifndef KEYS_KEY_H
#define KEYS_KEY_H

#include "occlum_runtime.h"

#include <stdbool.h>
#include <stddef.h>

#define PASSPHRASE "OCCLUM_KEY_PASSPHRASE"
#define PASSPHRASE_FILE "OCCLUM_KEY_PASSPHRASE_FILE"
#define NEW_PASSPHRASE "OCCLUM_NEW_PASSPHRASE"
#define NEW_PASSPHRASE_FILE "OCCLUM_NEW_PASSPHRASE_FILE"

enum { KEY_SIZE = 32, KEY_TEXT = 256, MAX_KEY_TEXT = 4096 };

struct key {
    bool is_passphrase;
    size_t size;
    char bytes[MAX_KEY_TEXT]; /* a passphrase ends with a zero */
};

/* A prompt for a new passphrase asks twice. A replacement's is in the NEW_ variables, if set. */
enum purpose { TO_OPEN, TO_CREATE, TO_REPLACE };

/* These return 0 or -1. The first asks for the passphrase of a key that has one. */
int key_load(struct key *key, const char *source, enum purpose purpose, occlum_error *error);

/* Makes the line of a new key's file, which is to be called `name`. */
int key_generate(char text[KEY_TEXT], const char *name, bool encrypt, occlum_error *error);

/* Whether a key was given where its source belongs. No message may repeat it. Takes NULL. */
bool key_is_literal(const char *source);

/* The file, the variable or the command that a source names, or NULL. */
const char *key_file(const char *source);
const char *key_variable(const char *source);
const char *key_command(const char *source);

/* Wipes a variable, where /proc shows it too, so that no command inherits it. Takes NULL. */
void forget_variable(const char *name);

/* A core file would put the key and plain text on the host's disk. */
void forbid_core_files(void);

#endif
