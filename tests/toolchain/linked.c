/* Leans on all that a link arranges, and prints "works" if it is all in place. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noipa))
#define ENTRY __attribute__((used, retain, section("table")))

extern int absent(void) __attribute__((weak));
extern const int __start_table[], __stop_table[];
int twice(int);

ENTRY static const int first = 1, second = 2;
static int value = 7, zeros[5000], constructed;
static int *volatile pointer = &value;
static const char *const words[] = {"wo", "rks"};
static int (*volatile function)(int) = twice;
static int (*volatile nothing)(void) = absent;
__attribute__((common)) int common;
_Thread_local int local = 3, local_zero;

__attribute__((constructor(101))) static void early(void) { constructed = 1; }
__attribute__((constructor)) static void late(void) { constructed *= 5; }
__attribute__((destructor)) static void last(void) { puts(words[*pointer - 6]); }

KEEP static int sum(const volatile int *from, const volatile int *to)
{
    int total = 0;
    while (from < to)
        total += *from++;
    return total;
}

int main(int argc, char **argv)
{
    strtol("99999999999999999999", NULL, 10);
    int right = errno == ERANGE && argv[argc] == NULL && constructed == 5;
    right &= !absent && !nothing && function(*pointer) == 14 && twice(argc) == 2;
    right &= sum(__start_table, __stop_table) == 3 && sum(zeros, zeros + 5000) + common == 0;
    right &= sum(&local, &local + 1) == 3 && sum(&local_zero, &local_zero + 1) == 0;
#ifdef NESTED
    int order[] = {1, 3, 2};
    int compare(const void *a, const void *b) { return argc * (*(int *)b - *(int *)a); }
    qsort(order, 3, sizeof *order, compare);
    right &= order[0] == 3;
#endif
    fputs(right ? words[argc - 1] : "?", stdout);
    return 0;
}
