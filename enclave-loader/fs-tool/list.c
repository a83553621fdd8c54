/* occlum-fs list: one line for each file, whatever its name holds. */
#include "fs-tool/tool.h"

#include <time.h>

static struct trail trail;

static void put_attributes(const struct stat *status)
{
    static const char types[] = "xpxxdxxx-xlxsxxx";
    char when[64] = "?";
    struct tm time;
    putchar(types[(status->st_mode & S_IFMT) >> 12]);
    for (int i = 0; i < 9; i++) {
        bool is_set = status->st_mode & (0400 >> i), sticks = i == 8 && (status->st_mode & S_ISVTX);
        putchar(sticks ? "Tt"[is_set] : is_set ? "rwx"[i % 3] : '-');
    }
    if (gmtime_r(&status->st_mtime, &time))
        strftime(when, sizeof when, "%Y-%m-%dT%H:%M:%SZ", &time);
    printf(" %5u:%-5u %11lld %s ", status->st_uid, status->st_gid,
           S_ISDIR(status->st_mode) ? 0 : (long long)status->st_size, when);
}

static void show(void *fs, const char *name, const struct stat *status)
{
    static char target[PATH_MAX + 1];
    (void)name;
    put_attributes(status);
    put_text(trail.text, stdout);
    if (S_ISLNK(status->st_mode)) {
        target[must_efs(efs_readlink(fs, status->st_ino, target, PATH_MAX), trail.text)] = 0;
        fputs(" -> ", stdout);
        put_text(target, stdout);
    }
    putchar('\n');
    if (S_ISDIR(status->st_mode))
        for_each_entry(fs, status->st_ino, &trail, show, fs);
}

void run_list(void)
{
    struct efs *fs = image_open(given.words[0], TO_READ);
    for_each_entry(fs, EFS_ROOT, &trail, show, fs);
    image_close(fs);
}
