/* A stack of every kind of frame. Each call that is in progress at the end is marked. */
#include <signal.h>
#include <stdlib.h>

#define KEEP __attribute__((noipa))

int unsplit(const int *);

KEEP static int leaf(int n, const char *text)
{
    volatile int local = n + 1;
    __asm__ volatile("" : : : "rbx", "r12");
    return unsplit(0) + local + *text; /* in leaf */
}

static void handler(int number)
{
    volatile int local = 2;
    local += leaf(0, "text"); /* in handler */
}

static int compare(const void *a, const void *b)
{
    volatile int local = 3;
    return raise(SIGUSR1) + local; /* in compare */
}

KEEP static int with_array(int size)
{
    volatile int local = 4;
    int array[size];
    array[0] = array[1] = 0;
    qsort(array, 2, sizeof *array, compare); /* in with_array */
    return local;
}

KEEP static int large(int size)
{
    volatile int local = 5, room[5000];
    room[size] = 0;
    return with_array(size) + local; /* in large */
}

KEEP static int deep(int depth) /* enough for the control stack to grow */
{
    volatile int local = depth;
    return depth ? deep(depth - 1) + local : 0;
}

KEEP static int in_register(long kept, const char *text)
{
    volatile int local = 6;
    return large(2) + (int)kept + local + *text; /* in in_register */
}

int main(void)
{
    volatile int local = 7;
    signal(SIGUSR1, handler);
    deep(100000);
    return in_register(1234, "text") + local; /* in main */
}
