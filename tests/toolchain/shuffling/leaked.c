/*
 * `leaked USE ADDRESS WHEN`: learns an address of its own function, perhaps shuffles, and uses it.
 * It prints "ready" just before, and exits with 42 if the use gets what it was after.
 */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

enum { SYS_shuffle = 1043, SUCCEEDED = 42, LABEL = 8, JUMP = 5, JMP_BUF_RIP = 7 };

static uintptr_t leaked;
static unsigned char seen[32];

static void target(void)
{
    _exit(SUCCEEDED);
}

/* A home stub is a label and a jump to just past the label's copy. */
static uintptr_t follow(uintptr_t pointer)
{
    const volatile unsigned char *stub = (unsigned char *)pointer;
    if (stub[LABEL] != 0xe9)
        return pointer;
    return pointer + JUMP + (uintptr_t)*(const volatile int32_t *)(stub + LABEL + 1);
}

static void read_it(void)
{
    if (!memcmp(seen, (void *)leaked, sizeof seen))
        _exit(SUCCEEDED);
}

/* The function's first bytes hold no distance, so they are the same in each layout. */
static void follow_it(void)
{
    if (!memcmp(seen, (void *)follow(leaked), LABEL + 1))
        _exit(SUCCEEDED);
}

static void call_it(void)
{
    ((void (*)(void))leaked)();
}

/* It writes the word that, natively, is the return address. */
static void return_to_it(void)
{
    static volatile uintptr_t *volatile frame; /* or occlum-cc would see it, and ask for policy 1 */
    frame = __builtin_frame_address(0);
    frame[1] = leaked;
}

static void longjmp_to_it(void)
{
    static jmp_buf buffer;
    if (setjmp(buffer))
        return;
    ((uintptr_t *)buffer)[JMP_BUF_RIP] = leaked;
    longjmp(buffer, 1);
}

static void edit_context(int signal, siginfo_t *information, void *context)
{
    (void)signal, (void)information;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] = (greg_t)leaked;
}

static void resume_at_it(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = edit_context, .sa_flags = SA_SIGINFO}, 0);
    raise(SIGUSR1);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*volatile run)(void);
    } uses[] = {{"read", read_it},        {"follow", follow_it},      {"call", call_it},
                {"return", return_to_it}, {"longjmp", longjmp_to_it}, {"context", resume_at_it}};
    if (argc != 4)
        return 2;
    const volatile uintptr_t pointer = (uintptr_t)target, real = follow(pointer);
    leaked = strcmp(argv[2], "pointer") ? real : pointer;
    memcpy(seen, (void *)real, sizeof seen);
    if (!strcmp(argv[3], "after") && (syscall(SYS_shuffle) || follow(pointer) == real))
        return 3;
    for (size_t i = 0; i < sizeof uses / sizeof *uses; i++)
        if (!strcmp(argv[1], uses[i].name) && write(1, "ready", 5) == 5)
            uses[i].run();
    return 0;
}
