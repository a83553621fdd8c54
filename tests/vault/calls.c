/* calls HOW DISTANCE: goes to the address that far from main. Whatever it reaches exits with 42. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))
typedef int function(int);

int untaken(void) { _exit(42); }
APART int aliased(void) { _exit(42); }
int other_name(void) __attribute__((alias("aliased")));
__attribute__((weak)) int weakly_defined(void) { _exit(42); }
int taken(void) { _exit(42); }

static int twice(int n) { return 2 * n; }
static int thrice(int n) { return 3 * n; }
int triple(int) __attribute__((alias("thrice")));
extern int absent(int) __attribute__((weak));
function *volatile table[] = {twice, triple, abs, absent, (function *)taken};
void (*volatile jump)(jmp_buf, int) = longjmp;

static jmp_buf back;
static volatile int count;

APART static int tail(function *to, int n) { return to(n); }
static int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
static void counted(int n) { count += n; }
static void *started(void *argument) { return count++, argument; }
__attribute__((constructor)) static void first(void) { count++; }
APART static void leave(void **buffer) { __builtin_longjmp(buffer, 1); }

APART static int by_goto(int n)
{
    static void *const places[] = {&&even, &&odd};
    goto *places[n & 1];
even:
    return 10;
odd:
    return 11;
}

static int honest(void)
{
    int numbers[] = {3, 1, 2};
    char text[8];
    void *buffer[5];
    pthread_t thread;
    qsort(numbers, 3, sizeof *numbers, order);
    snprintf(text, sizeof text, "%d%d", numbers[0], by_goto(numbers[2]));
    signal(SIGHUP, counted);
    raise(SIGHUP);
    pthread_create(&thread, NULL, started, NULL);
    pthread_join(thread, NULL);
    if (!setjmp(back))
        jump(back, 1);
    if (!__builtin_setjmp(buffer))
        leave(buffer);
    int status = 1;
    if (!fork())
        _exit(tail(table[0], 0));
    wait(&status);
    return status || count != 3 || strcmp(text, "111") || table[3] ||
           table[0](1) + tail(table[1], 1) + table[2](-4) != 9;
}

int main(int argc, char **argv)
{
    const char *how = argv[argc - 2];
    function *volatile to = (function *)((uintptr_t)main + atol(argv[argc - 1]));
    if (!strcmp(how, "honest"))
        return honest();
    if (!strcmp(how, "tail"))
        return tail(to, 42);
    if (!strcmp(how, "qsort"))
        qsort((void *)42, 2, 0x100, (int (*)(const void *, const void *))to);
    if (!strcmp(how, "gate")) /* to a variadic function, %rax counts the doubles: 2 is open(2) */
        return ((int (*)(long, ...))getauxval(48))(0, 1.0, 1.0) < 0 ? 42 : 1;
    if (!strcmp(how, "after-setjmp")) {
        setjmp(back);
        if (count++ > 1)
            _exit(42);
        to = (function *)((uintptr_t *)back)[7];
    }
    if (!strcmp(how, "table")) {
        if (!mprotect(to, 1, PROT_READ | PROT_WRITE) || !munmap(to, 1) || *(volatile char *)to)
            return 1;
        *(volatile char *)to = 1;
        return 2;
    }
    return to(42) + 1;
}
