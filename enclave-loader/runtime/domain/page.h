#ifndef DOMAIN_PAGE_H
#define DOMAIN_PAGE_H

#include "occlum_loader.h"

#include <sys/mman.h>

#define PAGE ((uint64_t)OCCLUM_PAGE_SIZE)
#define PAGE_UP(n) (((n) + PAGE - 1) & -PAGE)

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define READ_EXECUTE (PROT_READ | PROT_EXEC)

#endif
