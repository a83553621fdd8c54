/* setjmp and longjmp for a buffer that may be in a store. A jump may also leave signal handlers. */
#include "store.h"

#include <setjmp.h>

enum { WORDS = 8, MASK = 0, DEPTH = 1 };

hidden _Noreturn void __store_jump(const unsigned long *words, int value);

hidden void __store_set_jump(jmp_buf buffer, int saves_mask, const unsigned long *words)
{
    for (int i = 0; i < WORDS; i++)
        buffer->__jb[i] = words[i];
    buffer->__fl = (unsigned long)saves_mask;
    buffer->__ss[DEPTH] = (unsigned long)store_self.depth;
    if (saves_mask) {
        unsigned long mask = 0;
        __syscall(SYS_rt_sigprocmask, SIG_BLOCK, 0, &mask, sizeof mask);
        buffer->__ss[MASK] = mask;
    }
}

_Noreturn void longjmp(jmp_buf buffer, int value)
{
    unsigned long words[WORDS], mask = buffer->__ss[MASK];
    bool has_mask = buffer->__fl;
    for (int i = 0; i < WORDS; i++)
        words[i] = buffer->__jb[i];
    store_self.depth = (int)buffer->__ss[DEPTH];
    if (has_mask)
        __syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, 0, sizeof mask);
    __store_jump(words, value ? value : 1);
}

extern __typeof(longjmp) _longjmp __attribute__((alias("longjmp"), noreturn));
