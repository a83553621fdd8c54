#include "images.h"

#include "keys/anchor.h"
#include "keys/external.h"
#include "keys/key.h"
#include "keys/reach.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The values of one option. */
struct values {
    int count;
    struct value {
        const struct setting *setting;
        char *source; /* of a key or an anchor, with a path that is good from here */
    } *list;
};

/* Never freed. */
static struct values images, keys, anchors;

static bool is(const struct setting *setting, const char *name)
{
    return !strcmp(setting->option->name, name);
}

/* Keys or anchors on the command line replace those of the files. */
static void gather(struct values *values, const char *name)
{
    for (const struct setting *setting = options.settings; setting; setting = setting->next) {
        if (!is(setting, name))
            continue;
        if (values != &images && values->count && values->list->setting->file && !setting->file)
            values->count = 0;
        values->list = needed(reallocarray(values->list, (size_t)values->count + 1, sizeof *values->list));
        values->list[values->count++] = (struct value){setting, setting->text};
    }
    for (int i = 0; values != &images && i < values->count; i++) {
        struct value *value = &values->list[i];
        const char *path = key_file(value->source);
        if (!path || !value->setting->file || key_is_literal(value->source) || !strcmp(value->source, "none"))
            continue;
        char *joined = setting_path(value->setting, path);
        value->source = needed(malloc(strlen(joined) + sizeof "file:"));
        strcpy(stpcpy(value->source, "file:"), joined);
        free(joined);
    }
}

/* Cuts HOST[:GUEST][:ro] up. The caller frees the host's path, and the guest's. */
static char *split(const struct setting *setting, char **guest, bool *read_only)
{
    char *text = needed(strdup(setting->text)), *colon = strrchr(text, ':');
    if ((*read_only = colon && !strcmp(colon, ":ro"))) {
        *colon = 0;
        colon = strrchr(text, ':');
    }
    *guest = colon ? needed(strdup(colon + 1)) : NULL;
    if (colon)
        *colon = 0;
    char *host = setting_path(setting, text);
    free(text);
    return host;
}

/* ---- Keeping secrets from the program -------------------------------------------------------- */

static bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static void check_file(const struct setting *setting, const char *path, const char *what, bool is_secret)
{
    struct stat file, stream;
    if (is_secret && (stat(path, &file) || !S_ISREG(file.st_mode)))
        return; /* a pipe is read to its end */
    for (int fd = 0; is_secret && fd < 3; fd++)
        if (!fstat(fd, &stream) && same_file(&file, &stream))
            refuse(setting, "the program could read the %s from a standard stream: use a pipe", what);
    for (const struct setting *grant = options.settings; grant; grant = grant->next) {
        char *guest;
        bool read_only;
        if (!is(grant, "dir"))
            continue;
        char *host = split(grant, &guest, &read_only);
        bool reads = is_secret && lies_in(path, host);
        bool reached = reads || (!read_only && leads_through(path, host));
        free(host);
        free(guest);
        if (reached)
            refuse(setting, "the program could %s the %s %s through --dir %s: keep it elsewhere",
                   reads ? "read" : "change", what, path, grant->text);
    }
}

/* The loader runs it outside the sandbox, and an anchor's at the program's own fsync. */
static void check_command_file(const void *setting, const char *path)
{
    check_file(setting, path, "command's file", false);
}

static void check_command(const struct value *value)
{
    const char *command = key_command(value->source);
    if (command && !external_files(command, check_command_file, value->setting))
        needed(NULL);
}

static void check_variable(const char *name)
{
    for (const struct setting *setting = options.settings; name && setting; setting = setting->next)
        if (is(setting, "env") && !strcmp(setting->text, name))
            refuse(setting, "--env %s would give an image's key or passphrase to the program", name);
}

static void check_secrets(void)
{
    const char *path = getenv(PASSPHRASE_FILE);
    if (path && *path)
        check_file(NULL, path, "passphrase", true);
    check_variable(PASSPHRASE);
    for (const struct value *key = keys.list; key < keys.list + keys.count; key++) {
        check_variable(key_variable(key->source));
        check_command(key);
        if ((path = key_file(key->source)))
            check_file(key->setting, path, "key", true);
    }
    for (int i = 0; i < anchors.count; i++) {
        check_command(&anchors.list[i]);
        if ((path = key_file(anchors.list[i].source)) && strcmp(anchors.list[i].source, "none"))
            check_file(anchors.list[i].setting, path, "anchor", false);
    }
}

/* ---- Mounting -------------------------------------------------------------------------------- */

static void check_counts(void)
{
    if (!images.count && (keys.count || anchors.count || options.image_cache))
        refuse(NULL, "--image-key, --image-anchor and --image-cache need an --image");
    if (images.count && keys.count != 1 && keys.count != images.count)
        refuse(images.list->setting, "--image needs --image-key: one for all, or one for each in turn");
    if (anchors.count && anchors.count != images.count)
        refuse(anchors.list->setting, "give an --image-anchor for each --image in turn; it may be none");
}

static void grant(occlum_runtime *runtime, const struct setting *setting, const struct key *key, char *anchor)
{
    occlum_error error = {0};
    char *guest;
    bool read_only, anchored = anchor && strcmp(anchor, "none");
    char *host = split(setting, &guest, &read_only);
    const occlum_fs_image image = {.path = host,
                                   .guest = guest,
                                   .key = key->is_passphrase ? NULL : (const uint8_t *)key->bytes,
                                   .passphrase = key->is_passphrase ? key->bytes : NULL,
                                   .flags = read_only ? OCCLUM_READ_ONLY : 0,
                                   .cache = options.image_cache,
                                   .load_anchor = anchored ? anchor_load : NULL,
                                   .store_anchor = anchored ? anchor_store : NULL,
                                   .context = anchor};
    int failed = guest ? occlum_grant_image(runtime, &image, &error) : 0;
    bool has_guest = guest;
    free(host);
    free(guest);
    if (!has_guest)
        refuse(setting, "--image needs IMAGE:GUEST, like data.img:/data, not %s", setting->text);
    if (failed)
        setting_failed(setting, &error);
}

void images_grant(occlum_runtime *runtime)
{
    occlum_error error = {0};
    gather(&images, "image");
    gather(&keys, "image-key");
    gather(&anchors, "image-anchor");
    check_counts();
    if (!images.count)
        return;
    check_secrets();
    forbid_core_files();

    struct key *loaded = needed(calloc((size_t)keys.count, sizeof *loaded));
    for (int i = 0; i < keys.count; i++)
        if (key_load(&loaded[i], keys.list[i].source, TO_OPEN, &error))
            setting_failed(keys.list[i].setting, &error);
    for (int i = 0; i < keys.count; i++)
        forget_variable(key_variable(keys.list[i].source));
    forget_variable(PASSPHRASE);
    for (int i = 0; i < images.count; i++)
        grant(runtime, images.list[i].setting, &loaded[i % keys.count],
              anchors.count ? anchors.list[i].source : NULL);
    sodium_memzero(loaded, (size_t)keys.count * sizeof *loaded);
    free(loaded);
}

void images_finish(occlum_runtime *runtime)
{
    occlum_error error = {0};
    if (occlum_sync_images(runtime, &error))
        setting_failed(NULL, &error);
}
