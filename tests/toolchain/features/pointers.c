/* Two pointers to one byte are equal, however each was made. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define KEEP __attribute__((noipa))

char table[300000];
static char *const from_data[] = {table, table + 200000};
static __thread char own[16];
extern char **environ;

KEEP static int same(const volatile void *a, const volatile void *b) { return a == b; }
KEEP static char *moved(char *p, long by) { return p + by; }
KEEP static int one(void) { return 1; }
KEEP static int is_self(int (*function)()) { return function == is_self; }
static int (*const functions[])() = {one, is_self};

/* The pointer is in a callee-saved register across its own call, or is its own argument. */
KEEP static int after_calls(int (*function)(void))
{
    return function() + function() + (function == functions[0]);
}
KEEP static int passed(int (*function)()) { return function(function); }

KEEP static int after_goto(int n)
{
    static void *const places[] = {&&first, &&second};
    void *place = places[n];
    __asm__("" : "+r"(place));
    goto *place;
first:
    return same(place, places[0]);
second:
    return 10 * same(place, places[1]);
}

KEEP static int after_strings(long size)
{
    char to[64], *next = to, *from = table, *wild = (char *)0x123456789abc;
    long count = size, none = 0;
    __asm__ volatile("rep movsb" : "+D"(next), "+S"(from), "+c"(count) : : "memory");
    __asm__ volatile("rep stosb" : "+D"(wild), "+c"(none) : "a"(0) : "memory");
    char *last = to, below;
    __asm__ volatile("cmp $100,%2; stosb; setb %1" : "+D"(last), "=q"(below) : "r"(size), "a"(0) : "memory");
    return same(next, moved(to, size)) + same(from, moved(from_data[0], size)) +
           same(last, moved(to, 1)) + below + (wild == (char *)0x123456789abc);
}

KEEP static int on_the_stack(long index)
{
    char small[40], large[70000], *sum, *pointer;
    __asm__("lea (%%rsp,%0),%0; mov %%rsp,%1" : "=r"(sum), "=r"(pointer) : "0"(-5000000000 * index));
    return same(&small[index], moved(small, index)) + same(large + 69999, moved(large, 69999)) +
           same(moved(sum, 5000000000 * index), pointer) + (small - pointer < 80000);
}

/* A sum that leaves the window on its way must come back to the same place. */
KEEP static int biased(void)
{
    char *low, *high;
    __asm__("lea table-2000000000(%%rip),%0; lea table+2000000000(%%rip),%1" : "=r"(low), "=r"(high));
    return same(moved(low, 2000000000), from_data[0]) + same(moved(high, -1999800000), from_data[1]);
}

KEEP static int high_byte(unsigned value)
{
    volatile unsigned char bytes[2];
    __asm__("movb %h1,%0" : "=m"(bytes[1]) : "Q"(value));
    return bytes[1];
}

int main(int argc, char **argv)
{
    printf("%d %d %d\n", same(table, from_data[0]), same(one, functions[0]), same(argv + 2, environ));
    printf("%d %d %d\n", after_calls(one), passed(functions[1]), after_goto(0) + after_goto(1));
    printf("%d %d %d %d\n", after_strings(40), on_the_stack(argc), biased(), high_byte(0x2a00));
    printf("%d\n", same(memchr(own, 0, 16), own));
    return 0;
}
