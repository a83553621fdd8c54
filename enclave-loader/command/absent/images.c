/* In place of images.c, for a build with no SQLite. */
#include "command/images.h"

#include <string.h>

void images_grant(occlum_runtime *runtime)
{
    (void)runtime;
    for (const struct setting *setting = options.settings; setting; setting = setting->next)
        if (!strncmp(setting->option->name, "image", strlen("image")))
            refuse(setting, "--%s needs a loader that was built where SQLite (libsqlite3-dev) and "
                            "pkg-config are installed", setting->option->name);
}

void images_finish(occlum_runtime *runtime)
{
    (void)runtime;
}
