/* What the files of occlum-fs share. A function that returns nothing exits if it fails. */
#ifndef FS_TOOL_TOOL_H
#define FS_TOOL_TOOL_H

#include "efs/efs.h"
#include "keys/key.h"

#include <stdio.h>

enum { EXIT_FAILED = 1, EXIT_USAGE = 2, BUFFER = 1 << 20 };

extern struct arguments {
    const char *words[2]; /* after the command's name */
    const char *key, *new_key;
    char *anchor;
    uint64_t limit, cache;
    unsigned user, group;
    bool has_owner, encrypt, read_only, progress, quiet;
} given;

/* ---- The commands ---------------------------------------------------------------------------- */

void run_keygen(void), run_create(void), run_check(void), run_rekey(void), run_resize(void),
    run_anchor(void);  /* manage.c */
void run_pack(void);   /* pack.c */
void run_unpack(void); /* unpack.c */
void run_list(void);   /* list.c */
void run_mount(void);  /* fuse.c */

/* ---- report.c -------------------------------------------------------------------------------- */

/* Writes what is not a printable character of UTF-8, and a backslash, as an escape. */
void put_text(const char *text, FILE *stream);

__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *format, ...);
_Noreturn void give_up(void); /* for what has been said */

/* Each passes on a result that is not negative. The first is for libc, and the second for efs/. */
long must(long result, const char *subject);
long must_efs(long result, const char *subject);
void *needed(void *allocated);

/* From now on a signal ends the command at the next `progress`, and any end undoes its work. */
void undo_with(void (*undo)(void));
void keep_the_work(void);

void progress(uint64_t done, uint64_t total);
void progress_end(void);

/* ---- output.c: a new file, which has no name until it is whole -------------------------------- */

void refuse_existing(const char *path);
int output_begin(const char *path);
void output_finish(int file, const char *path);
void sync_directory_of(const char *path);
bool is_the_output(const struct stat *status);

/* ---- image.c --------------------------------------------------------------------------------- */

enum use { TO_READ, TO_WRITE, TO_RESET_ANCHOR };
struct efs *image_open(const char *path, enum use use);
void image_close(struct efs *fs);
void image_change_key(const char *path);

/* A new image, which has no name or anchor until it is finished. */
struct efs *image_begin(const char *path);
void image_finish(struct efs *fs);

/* ---- walk.c ---------------------------------------------------------------------------------- */

/* The path of the file in hand, for messages. It is never opened. */
struct trail {
    size_t length;
    char text[2 * PATH_MAX];
};
void trail_start(struct trail *trail, const char *text);

/* Returns what trail_back takes. It also bounds the depth of a recursion. */
size_t trail_add(struct trail *trail, const char *name);
void trail_back(struct trail *trail, size_t length);

/* Calls `visit` for each entry of a directory in the order of their names, with the trail at it. */
typedef void visitor(void *context, const char *name, const struct stat *status);
void for_each_entry(struct efs *fs, uint64_t directory, struct trail *trail, visitor *visit,
                    void *context);

#endif
