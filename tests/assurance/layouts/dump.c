/*
 * Writes out the bytes that it runs from, in its first layout and in the next two. For each: the
 * copy's distance from the home and both their sizes, as 64-bit words; the home; and the copy.
 */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum { PAGE = 4096, STUB_SIZE = 13, SYS_shuffle = 1043 };

extern const char __executable_start[], etext[];
static sigjmp_buf unreadable;

/* The copy must reach the end of this, so it stays near the home, and the two fit a small file. */
char ballast[(2048 - 2) << 20];

static void give_up(int number) { siglongjmp(unreadable, number); }

static int is_readable(intptr_t address)
{
    if (sigsetjmp(unreadable, 1))
        return 0;
    (void)*(volatile char *)address;
    return 1;
}

static void write_bytes(intptr_t start, intptr_t end)
{
    while (start < end)
        putchar(*(volatile char *)start++);
}

int main(void)
{
    const intptr_t home = (intptr_t)__executable_start, stub_end = (intptr_t)give_up + STUB_SIZE;
    signal(SIGSEGV, give_up);
    for (int layout = 0; layout < 3; layout++) {
        intptr_t start = (stub_end + ((volatile int32_t *)stub_end)[-1]) & -PAGE, end = start;
        while (is_readable(start - PAGE))
            start -= PAGE;
        while (is_readable(end))
            end += PAGE;
        const int64_t words[] = {start - home, (intptr_t)etext - home, end - start};
        fwrite(words, sizeof words, 1, stdout);
        write_bytes(home, (intptr_t)etext);
        write_bytes(start, end);
        if (syscall(SYS_shuffle))
            return 1;
    }
    return 0;
}
