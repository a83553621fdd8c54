/* A module of host.c. It is never shuffled, but its callers and libc are. */
#include <setjmp.h>
#include <signal.h>

static sigjmp_buf place;

static void leap(int number) { siglongjmp(place, number); }

int call_back(int (*function)(void)) { return function() + 1; }

int jump_across(void (*shuffle)(void))
{
    static jmp_buf plain;
    if (!setjmp(plain)) {
        shuffle();
        longjmp(plain, 1);
    }
    signal(SIGUSR1, leap);
    if (sigsetjmp(place, 1))
        return 1;
    shuffle();
    raise(SIGUSR1);
    return 0;
}
