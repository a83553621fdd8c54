/* The start and the end of a host, in place of musl's for a static program. */
#include "dl.h"

#include <stdio.h>
#include <sys/auxv.h>

extern hidden char __occlum_code_start[];
extern hidden void (*const __init_array_start[])(void), (*const __init_array_end[])(void);
extern hidden void (*const __fini_array_start[])(void), (*const __fini_array_end[])(void);
void _init(void), _fini(void);

static bool describe(struct module *program)
{
    program->map.l_addr = program->start = (uintptr_t)__occlum_code_start; /* linked at 0 */
    program->map.l_name = "";
    program->headers = (const Elf64_Phdr *)__getauxval(AT_PHDR);
    program->header_count = __getauxval(AT_PHNUM);
    for (size_t i = 0; i < program->header_count; i++) {
        const Elf64_Phdr *header = &program->headers[i];
        if (header->p_type == PT_LOAD)
            program->end = program->start + header->p_vaddr + header->p_memsz;
    }
    return __dl_read_tables(program);
}

/* The thread pointer changes here, which no caller's inlined code may have read. */
static __attribute__((noinline)) void link_program(void)
{
    const char *now = getenv("LD_BIND_NOW");
    if (describe(&__dl_program) && __dl_search_start() &&
        __dl_link(&__dl_program, &__dl_program, now && *now ? RTLD_NOW : RTLD_LAZY) &&
        __dl_tls_start())
        return;
    dprintf(2, "%s: error while loading shared libraries: %s\n", __progname_full, dlerror());
    _Exit(127);
}

/* No other thread exists until a constructor runs. */
void __libc_start_init(void)
{
    link_program();
    for (const struct module *each = next_of(&__dl_program); each; each = next_of(each))
        __dl_tls_fill(each);
    const int cancellation = __dl_begin_change();
    __dl_construct(&__dl_program);
    __dl_end_change(cancellation);
    _init();
    for (uintptr_t at = (uintptr_t)__init_array_start; at < (uintptr_t)__init_array_end; at += 8)
        (*(void (**)(void))at)();
}

void __libc_exit_fini(void)
{
    for (uintptr_t at = (uintptr_t)__fini_array_end; at > (uintptr_t)__fini_array_start; at -= 8)
        ((void (**)(void))at)[-1]();
    _fini();
    __dl_destruct_all();
}
