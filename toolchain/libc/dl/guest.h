/* For a part of the toolchain's own that loads modules on its own terms, as patches do. */
#ifndef DL_GUEST_H
#define DL_GUEST_H

#include <elf.h>
#include <features.h>
#include <stddef.h>

/* Both run inside the dynamic linker, and must not open or close a module. */
struct dl_guest {
    /* Comes before all else. To refuse the module, it calls __dl_seterr and gives nonzero. */
    int (*admit)(struct dl_guest *, char *bias, const Elf64_Phdr *headers, size_t count);
    /* Is asked first for each symbol that the module names. Gives one of the program's, or NULL. */
    const Elf64_Sym *(*find)(struct dl_guest *, const char *name);
};

/* As dlopen with RTLD_NOW, but always loads a new copy. It keeps neither `fd` nor `guest`. */
hidden void *__dl_open_guest(int fd, const char *name, struct dl_guest *guest);

#endif
