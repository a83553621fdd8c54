/* musl's mprotect, made to work with malloc's spare pages. libc itself calls __mprotect. */
#include <sys/mman.h>

#include "../malloc/spare.h"

#define mprotect __musl_mprotect /* an alias that nothing uses */
#include <../mman/mprotect.c>
#undef mprotect

weak int mprotect(void *start, size_t size, int protection)
{
    __spare_off = 1;
    return __mprotect(start, size, protection);
}
