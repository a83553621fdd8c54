/* For a program that cannot have the dynamic linker of ../dl. A link looks for the first words. */
#include <dlfcn.h>

#include "dynlink.h"

weak void *dlopen(const char *file, int mode)
{
    __dl_seterr("Dynamic loading not supported: modules need the gs profile, and a link without "
                "-static, --check-calls or --store");
    return 0;
}
