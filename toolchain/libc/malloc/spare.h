/* Pages that malloc has freed, kept mapped for its next request. */
#include <features.h>
#include <stddef.h>

/* Zeroed pages, or MAP_FAILED. */
hidden void *__spare_map(size_t size);
hidden void __spare_unmap(void *start, size_t size);

/* Unmaps them all. A signal handler may call it. */
hidden void __spare_release(void);

/* They are released before a request of this size, or they could become a hole above it. */
enum { SPARE_LARGE = 1 << 20 };

/* Set once the program changes a mapping, which may be of a block that it then frees as it is. */
hidden extern volatile int __spare_off;
