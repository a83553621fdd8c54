/* Uses library.c and twice.s. */
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>

extern _Thread_local int calls;
int apply(int (*)(int), int), (*pointer(void))(int), choose(int, int), twice(int);
double total(int, ...);
void leave(jmp_buf), sort(int *, int);

static void *in_thread(void *unused)
{
    printf("%d\n", apply(twice, calls));
    return unused;
}

int main(int argc, char **argv)
{
#ifdef NO_TRAMPOLINE
    int (*nested)(int) = twice;
#else
    int nested(int value) { return value + argc; }
#endif
    int values[] = {3, 1, 2};
    jmp_buf back;
    pthread_t thread;
    sort(values, 3);
    printf("%d %d %g\n", apply(nested, 1), pointer()(4), total(2, 0.5, 2.0));
    printf("%d %d %d\n", values[0], choose(argc + 8, 100), calls);
    pthread_create(&thread, NULL, in_thread, argv);
    pthread_join(thread, NULL);
    if (setjmp(back))
        return puts("back") < 0;
    leave(back);
    return 1;
}
