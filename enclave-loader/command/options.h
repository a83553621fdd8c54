/* What occlum-load was asked to do, on its command line and in files. */
#ifndef COMMAND_OPTIONS_H
#define COMMAND_OPTIONS_H

#include "occlum_runtime.h"

enum { EXIT_FAILED = 125, EXIT_REFUSED = 126 };

/* One value of one option. */
struct setting {
    struct setting *next;
    const struct known_option *option;
    char *text;       /* NULL for a flag that is off */
    const char *file; /* NULL for the command line */
    unsigned long line;
};

struct known_option {
    const char *name;
    enum { FLAG, SINGLE, REPEATED } kind;
    void (*take)(const struct setting *setting); /* or NULL */

    /* For an option that needs the runtime, or NULL. As the functions of occlum_runtime.h. */
    int (*grant)(occlum_runtime *runtime, const struct setting *setting, occlum_error *error);
};

/* Never freed. */
extern struct options {
    struct setting *settings; /* in the order in which they apply */
    const struct setting *trust;
    unsigned log;
    uint64_t image_cache;
    occlum_launch launch;
} options;

/* These exit on an error, and the first after --help and --version too. */
void options_read(int argc, char **argv);
void options_grant(occlum_runtime *runtime);

/* Or NULL. */
const struct known_option *option_named(const char *name);

/* These say what is wrong, and where if the setting is from a file. It may be NULL. */
__attribute__((format(printf, 2, 3))) _Noreturn void refuse(const struct setting *setting,
                                                            const char *format, ...);
_Noreturn void setting_failed(const struct setting *setting, const occlum_error *error);

/* Exits if `allocated` is NULL. */
void *needed(void *allocated);

/* ---- config.c -------------------------------------------------------------------------------- */

/* Adds the file's settings at `end`, and returns the new end of the list. */
struct setting **config_read(const char *path, struct setting **end);

/* A path of the host's that a setting gives: in a file, it starts at that file's directory. */
char *setting_path(const struct setting *setting, const char *path);

#endif
