/* The two calls of docs/shuffling.md. */
#include "domain/shuffle/shuffle.h"
#include "domain/control.h"
#include "syscalls/calls.h"

/* The gate holds the address space's lock, so the word and the layout are those of one moment. */
long sys_return_site(struct call *call)
{
    const struct domain *domain = call->thread->domain;
    uint64_t word;
    if (!domain->window.control)
        return -ENOTSUP;
    if (!platform_copy(&word, (const void *)control_at(domain, call->a[0]), sizeof word) || !word)
        return 0;
    return (long)to_guest(domain, code_save(domain, word).address);
}

long sys_shuffle(struct call *call)
{
    struct domain *domain = call->thread->domain;
    if (!domain->shuffle) {
        explain("it has no table of pieces to shuffle: link it with occlum-cc --shuffle");
        return -ENOTSUP;
    }
    return shuffle_now(domain, &call->process->log) ? -ENOMEM : 0;
}
