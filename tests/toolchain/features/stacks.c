/* All that leaves frames without returning, looks at them, or runs on another stack. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

KEEP static long recurse(int depth, void (*at_bottom)(void))
{
    volatile long kept = depth;
    if (depth)
        return recurse(depth - 1, at_bottom) + kept;
    at_bottom();
    return 0;
}
static void nothing(void) {}

KEEP static void *from_leaf(void) { return __builtin_return_address(0); }
KEEP static void *from_large(int n)
{
    volatile char room[5000], more[n] __attribute__((aligned(64)));
    room[n] = more[0] = 0;
    return __builtin_return_address(0);
}
KEEP static void *from_two_up(void) { return __builtin_return_address(1); }
KEEP static int frame_is_above(void *frame) { return frame > __builtin_frame_address(0); }
KEEP static int caller_is_found(void)
{
    return (from_two_up() == __builtin_return_address(0)) + frame_is_above(__builtin_frame_address(0));
}
KEEP static int return_addresses(void)
{
    uintptr_t here = (uintptr_t)return_addresses;
    return ((uintptr_t)from_leaf() - here < 500) + ((uintptr_t)from_large(3) - here < 500) +
           caller_is_found();
}

static void *builtin_place[5];
static void leap(void) { __builtin_longjmp(builtin_place, 1); }
KEEP static int leap_from(int depth)
{
    if (__builtin_setjmp(builtin_place))
        return depth;
    return (int)recurse(depth, leap);
}

static sigjmp_buf place;
static void jump_out(int number) { siglongjmp(place, number); }
static void send(void) { raise(SIGUSR1); }
KEEP static int out_of_handler(int saves_mask)
{
    int number = sigsetjmp(place, saves_mask);
    if (!number)
        recurse(300, send);
    sigset_t usr1, blocked;
    sigemptyset(&usr1);
    sigaddset(&usr1, SIGUSR1);
    sigprocmask(SIG_UNBLOCK, &usr1, &blocked);
    return 10 * number + sigismember(&blocked, SIGUSR1);
}

/* The other stack is an array in this one, and both are used deeply. */
static volatile long handled;
static void go_deep(int number) { handled += recurse(100, nothing); }
KEEP static long on_alternate_stack(void)
{
    char other[40000];
    sigaltstack(&(stack_t){.ss_sp = other, .ss_size = sizeof other}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = go_deep, .sa_flags = SA_ONSTACK}, NULL);
    long sum = recurse(6000, send);
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    return sum + handled;
}

/* A leaf that fills its red zone and saves registers, while signals arrive. */
static volatile int ticks;
static void tick(int number) { ticks++; }
KEEP static int keeps_red_zone(void)
{
    volatile long zone[22];
    int wrong = 0;
    __asm__ volatile("" : : : "rbx", "r12", "r13", "r14");
    for (int i = 0; i < 22; i++)
        zone[i] = i;
    while (ticks < 5) {
    }
    for (int i = 0; i < 22; i++)
        wrong += zone[i] != i;
    return wrong;
}

static sem_t arrived, leave;
static void wait_there(void)
{
    sem_post(&arrived);
    sem_wait(&leave);
}
static void let_go(void) { sem_post(&leave); }
static void *work(void *depth) { return (void *)recurse((int)(long)depth, wait_there); }
static void *arrive(void *unused) { return (void *)(long)sem_post(&arrived); }

KEEP static long on_supplied_stack(size_t size)
{
    char stack[size];
    pthread_attr_t attributes;
    pthread_t thread;
    void *result;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, size);
    if (pthread_create(&thread, &attributes, work, (void *)50))
        return -1;
    sem_wait(&arrived);
    long sum = recurse(6000, let_go);
    pthread_join(thread, &result);
    return sum + (long)result;
}

static void clean(void *flag) { *(int *)flag = 1; }
static void *sleep_for_ever(void *flag)
{
    pthread_cleanup_push(clean, flag);
    for (sem_post(&arrived);;)
        pause();
    pthread_cleanup_pop(0);
}

int main(void)
{
    printf("%d %d %d\n", return_addresses(), leap_from(3), leap_from(1000));
    signal(SIGUSR1, jump_out);
    printf("%d\n", out_of_handler(1));
    printf("%d\n", out_of_handler(0));
    printf("%ld\n", on_alternate_stack());

    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    printf("%d\n", keeps_red_zone());
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    signal(SIGALRM, SIG_IGN);

    sem_init(&arrived, 0, 0);
    sem_init(&leave, 0, 0);
    printf("%ld\n", on_supplied_stack(32768));
    pthread_t thread;
    for (int i = 0; i < 20; i++) {
        pthread_create(&thread, NULL, arrive, NULL);
        pthread_detach(thread);
        sem_wait(&arrived);
    }
    int cleaned = 0;
    void *result;
    pthread_create(&thread, NULL, sleep_for_ever, &cleaned);
    sem_wait(&arrived);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    printf("%d %d\n", cleaned, result == PTHREAD_CANCELED);
    return 0;
}
