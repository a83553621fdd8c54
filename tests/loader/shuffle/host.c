/* host STORE PROGRAM: runs it many times, shuffled. It passes by exiting with 7 after a switch. */
#include <assert.h>
#include <occlum_runtime.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <unistd.h>

_Static_assert(sizeof(occlum_launch) == 128 && offsetof(occlum_launch, terminal) == 80,
               "as it was released");

static int count_mappings(void)
{
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int byte; (byte = getc(maps)) != EOF;)
        count += byte == '\n';
    fclose(maps);
    return count;
}

/* It would end the process, if one of the runtime's threads took it. */
static void take_a_signal(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    assert(!pthread_sigmask(SIG_BLOCK, &set, NULL) && !kill(getpid(), SIGUSR1));
    assert(!sigwait(&set, &(int){0}) && !pthread_sigmask(SIG_UNBLOCK, &set, NULL));
}

int main(int argc, char **argv)
{
    occlum_error error;
    int status, first = 0;
    assert(argc == 3);
    for (int round = 0; round < 40; round++) {
        occlum_runtime *runtime = occlum_runtime_new(argv[1], &error);
        const occlum_launch launch = {.path = argv[2], .shuffle_interval = 100000};
        assert(!occlum_wait(runtime, occlum_start(runtime, &launch, &error), &status));
        assert(status == 7 << 8);
        /* One that never switches, and is still waiting for that when it is killed. */
        const occlum_launch slow = {.path = argv[2], .shuffle_interval = UINT64_MAX};
        assert(occlum_start(runtime, &slow, &error) > 0);
        take_a_signal();
        occlum_runtime_free(runtime);
        first = round == 4 ? count_mappings() : first;
    }
    assert(count_mappings() < first + 35); /* fewer than one a round: malloc's and the pool's */
}
