/* The commands that touch no file inside an image. */
#include "fs-tool/tool.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

void run_keygen(void)
{
    char text[KEY_TEXT];
    occlum_error error = {0};
    const char *path = key_file(given.words[0]);
    if (!path)
        die("keygen writes a file: name one, and put its line where you keep secrets");
    refuse_existing(path);
    if (key_generate(text, path, given.encrypt, &error))
        die("%s", error.message);
    int file = output_begin(path);
    must(dprintf(file, "%s", text), path);
    sodium_memzero(text, sizeof text);
    output_finish(file, path);
    if (given.quiet)
        return;
    fputs("wrote ", stdout);
    put_text(path, stdout);
    puts(" (keep it secret: without it, nothing can read its images)");
}

void run_create(void)
{
    image_finish(image_begin(given.words[0]));
}

static void show_progress(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    progress(done, total);
}

void run_check(void)
{
    struct statvfs space;
    struct efs *fs = image_open(given.words[0], TO_READ);
    int error = efs_check(fs, show_progress, NULL);
    if (error == -EIO)
        die("%s: the image is damaged", given.words[0]);
    must_efs(error ? error : efs_statvfs(fs, &space), given.words[0]);
    image_close(fs);
    if (given.quiet)
        return;
    const double unit = (double)EFS_BLOCK / (1 << 20);
    put_text(given.words[0], stdout);
    printf(": intact, %.1f of %.0f MiB in use; %s\n", (double)(space.f_blocks - space.f_bfree) * unit,
           (double)space.f_blocks * unit,
           given.anchor ? "not rolled back" : "with no --anchor, a rollback would not show");
}

void run_rekey(void)
{
    image_change_key(given.words[0]);
}

void run_resize(void)
{
    struct efs *fs = image_open(given.words[0], TO_WRITE);
    int error = efs_change_limit(fs, given.limit);
    if (error == -EINVAL)
        die("%s: the image is larger than that already", given.words[0]);
    must_efs(error, given.words[0]);
    image_close(fs);
}

void run_anchor(void)
{
    image_close(image_open(given.words[0], TO_RESET_ANCHOR));
}
