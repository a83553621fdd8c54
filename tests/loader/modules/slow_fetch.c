/*
 * For LD_PRELOAD: a jump to a page that is not executable waits, and is then tried again, as it is
 * when Linux is slow to take up the fault. It says when on standard output. The fault goes through
 * once the loader has signalled the thread. The handlers run with a domain's FS base.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/syscall.h>

static void (*loaders)(int, siginfo_t *, void *);
static volatile greg_t held;
static volatile bool signalled;

static void raw(long number, long a, const void *b, long c)
{
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
}

__attribute__((force_align_arg_pointer))
static void first(int signal, siginfo_t *info, void *context)
{
    const greg_t rip = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    if (signal == SIGURG && rip == held)
        signalled = true;
    if (signal == SIGURG || rip != (greg_t)info->si_addr || signalled)
        return loaders(signal, info, context);
    if (!held) {
        held = rip;
        raw(SYS_write, 1, "!", 1);
    }
    raw(SYS_poll, 0, 0, 5);
}

int sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
    struct sigaction ours;
    if (action && (action->sa_flags & SA_SIGINFO) && (signal == SIGSEGV || signal == SIGURG)) {
        ours = *action;
        loaders = action->sa_sigaction;
        ours.sa_sigaction = first;
        action = &ours;
    }
    return ((typeof(&sigaction))dlsym(RTLD_NEXT, "sigaction"))(signal, action, old);
}
