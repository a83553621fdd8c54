/* The vault's two calls. The gate holds the address space's lock around each. */
#include "domain/vault/vault.h"
#include "syscalls/calls.h"

static int check(const struct call *call)
{
    if (!call->thread->domain->window.vault) {
        explain("it has no vault: its note does not ask for one, and no option gives it");
        return -ENOSYS;
    }
    return call->a[0] % PAGE || !call->a[1] ? -EINVAL : call->a[1] > GS_WINDOW ? -ENOMEM : 0;
}

long sys_sa_alloc(struct call *call)
{
    struct domain *domain = call->thread->domain;
    const uint64_t pointer = call->a[0], alias = call->a[2];
    const int error = check(call);
    if (error || alias > 1 || pointer >= GS_WINDOW)
        return error ? error : -EINVAL;
    const int64_t start =
        vault_allocate(domain, pointer ? to_host(domain, pointer) : 0, PAGE_UP(call->a[1]), alias);
    return start < 0 ? start : (long)to_guest(domain, (uint64_t)start);
}

long sys_sa_free(struct call *call)
{
    struct domain *domain = call->thread->domain;
    const int error = check(call);
    return error ? error : vault_free(domain, to_host(domain, call->a[0]), PAGE_UP(call->a[1]));
}
