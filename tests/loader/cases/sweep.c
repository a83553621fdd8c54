/* Picks the bad pointers, and runs each part of the sweep with them. */
#include "sweep.h"

uintptr_t bad_pointers[POINTERS];
int seen, chosen, variant, variants, attempts;
_Alignas(PAGE) char scratch[2 * PAGE];

static volatile uintptr_t control_page;

static void find_control_page(int signal, siginfo_t *info, void *context)
{
    control_page = control_base() + (((ucontext_t *)context)->uc_mcontext.gregs[REG_R15] & -PAGE);
}

/* `argument` is an address in another process or in the host. */
ROLE(sweep)
{
    const Elf64_Phdr *data = (Elf64_Phdr *)getauxval(AT_PHDR);
    while (data->p_type != PT_LOAD || (data->p_flags & PF_X))
        data++;
    uintptr_t code = (uintptr_t)__occlum_code_start;
    handle(SIGUSR1, find_control_page, SA_RESETHAND);
    raise(SIGUSR1);
    /* Under policy 2: real addresses, and the "offsets" that would lead from the window to them. */
    uintptr_t other = unhex(argument) & -PAGE, base = window_base();
    uintptr_t control = base ? control_page : other, real = base ? base + (uintptr_t)scratch : other;
    const uintptr_t pointers[POINTERS] = {
        other, other - base, control, control - base, real, code, (uintptr_t)GATE, (uintptr_t)GATE - PAGE,
        (code + (data->p_vaddr & -PAGE)) - PAGE, (uintptr_t)region_end + PAGE,
        (uintptr_t)scratch + (1UL << 32), -PAGE, 1UL << 63, (uintptr_t)region_end - 1};
    memcpy(bad_pointers, pointers, sizeof pointers);
    region_end[-1] = 'x';
    variants = POINTERS;
    sweep_files();
    sweep_sockets();
    sweep_processes();
    sweep_memory();
    printf("%d bad arguments refused\n", attempts);
}
