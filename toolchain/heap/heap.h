/* The random heap, which takes the place of musl's malloc and of libc's spare pages. */
#include <features.h>
#include <stddef.h>

#include "../libc/malloc/spare.h"

/* From the kernel. Threads and forks each get their own. */
hidden unsigned __heap_random_byte(void);
hidden size_t __heap_random_below(size_t bound);

/* These, like __spare_map, give pages at a random place, or MAP_FAILED. */
hidden void *__heap_map_group(size_t size);
hidden void *__heap_reserve(size_t size); /* inaccessible, and never given back */
hidden void *__heap_remap(void *start, size_t old_size, size_t size);

/* For when memory is short: a pooled slot keeps its whole group mapped. */
hidden void __heap_empty_pools(void);

/* As __malloc_atfork. */
hidden void __heap_pages_atfork(int who);
