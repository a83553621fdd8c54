/*
 * Linked into occlum-load with --wrap=control_commit, this holds a thread in the fault that its
 * `call` takes on one page of the control area, and so at the end of a guard. It says when on
 * standard output, and lets go once the domain is being stopped or has changed.
 */
#include "domain/control.h"

#include <unistd.h>

int __real_control_commit(struct domain *domain, uint64_t address);

int __wrap_control_commit(struct domain *domain, uint64_t address)
{
    const volatile uint64_t *serial = &domain->last_serial;
    const uint64_t before = *serial;
    if ((uint32_t)address == 0x12345678 && write(1, "!", 1) == 1)
        while (!domain->stop.stopping && *serial == before)
            usleep(100);
    return __real_control_commit(domain, address);
}
