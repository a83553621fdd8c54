/* An image's key, from PATH, file:PATH, env:NAME or cmd:COMMAND. */
#ifndef KEYS_KEY_H
#define KEYS_KEY_H

#include "occlum_runtime.h"

#include <stdbool.h>

#define PASSPHRASE "OCCLUM_KEY_PASSPHRASE"
#define PASSPHRASE_FILE "OCCLUM_KEY_PASSPHRASE_FILE"

enum { KEY_SIZE = 32, KEY_TEXT = 256 };

/* These return 0 or -1. The first asks for the passphrase of a key that has one. */
int key_load(uint8_t key[KEY_SIZE], const char *source, occlum_error *error);

/* Makes the line of a new key's file, which is to be called `name`. */
int key_generate(char text[KEY_TEXT], const char *name, bool encrypt, occlum_error *error);

/* The file or the variable that a source names, or NULL. */
const char *key_file(const char *source);
const char *key_variable(const char *source);

/* Wipes a variable, where /proc shows it too, so that no command inherits it. Takes NULL. */
void forget_variable(const char *name);

/* A core file would put the key and plain text on the host's disk. */
void forbid_core_files(void);

#endif
