#include "domain/live/code.h"
#include "domain/shuffle/shuffle.h"

#define NO_MODULE UINT64_MAX

void code_make_live(struct domain *domain)
{
    if (!atomic_exchange(&domain->live, true))
        domain->stop.parties++;
}

void code_begin_change(struct domain *domain)
{
    stop_all(&domain->stop);
    mutex_lock(&domain->space.lock);
}

void code_end_change(struct domain *domain)
{
    domain->changes++;
    mutex_unlock(&domain->space.lock);
    stop_resume(&domain->stop);
}

void code_link(struct domain *domain, struct module *module)
{
    struct code_range **link = &domain->program.code.next;
    while (*link)
        link = &(*link)->next;
    module->code.next = NULL;
    *link = &module->code;
}

void code_unlink(struct domain *domain, const struct module *module)
{
    struct code_range **link = &domain->program.code.next;
    while (*link != &module->code)
        link = &(*link)->next;
    *link = module->code.next;
}

struct code_place code_save(const struct domain *domain, uint64_t address)
{
    if (domain->shuffle)
        address = shuffle_to_home(domain, address);
    const struct module *module = domain_module_at(domain, address);
    return (struct code_place){address, module ? module->serial : NO_MODULE};
}

/* It is not enough that a label lies there now: an interrupted context has no label's state. */
uint64_t code_restore(const struct domain *domain, struct code_place place)
{
    const struct module *module = domain_module_at(domain, place.address);
    const bool stands =
        module ? module->serial == place.module : place.address == window_gate(&domain->window);
    return !stands ? 0 : domain->shuffle ? shuffle_to_copy(domain, place.address) : place.address;
}
