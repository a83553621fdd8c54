#include "cases.h"

static struct {
    const char *name;
    void (*run)(const char *);
} roles[1024], *next_role = roles;

char *region_end;

void add_role(const char *name, void (*body)(const char *))
{
    next_role->name = name;
    next_role++->run = body;
}

void failed(const char *file, int line, const char *text)
{
    dprintf(2, "%s:%d: %s (errno: %m)\n", file, line, text);
    _exit(99);
}

pid_t start_as(const char *program, const char *role, const char *argument, int in, int out)
{
    pid_t pid;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, in, 0);
    posix_spawn_file_actions_adddup2(&actions, out, 1);
    errno = posix_spawn(&pid, program, &actions, NULL,
                        (char *[]){"cases", (char *)role, (char *)argument, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    return errno ? -1 : pid;
}

pid_t start(const char *role, const char *argument)
{
    return start_as("/bin/cases", role, argument, 0, 1);
}

pid_t start_and_hear(const char *role, const char *argument)
{
    int ends[2];
    CHECK(!pipe2(ends, O_CLOEXEC));
    pid_t pid = start_as("/bin/cases", role, argument, 0, ends[1]);
    close(ends[1]);
    CHECK(holds(ends[0], "!"));
    close(ends[0]);
    return pid;
}

void ready(void)
{
    CHECK(write(1, "!", 1) == 1);
}

int finish(pid_t pid)
{
    int status;
    CHECK(pid > 0 && waitpid(pid, &status, 0) == pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

int run(const char *role, const char *argument)
{
    return finish(start(role, argument));
}

pthread_t in_thread(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, body, argument));
    return thread;
}

void *join(pthread_t thread)
{
    void *result;
    CHECK(!pthread_join(thread, &result));
    return result;
}

void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags)
{
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    CHECK(!sigaction(signal, &action, NULL));
}

void tick_every(long microseconds)
{
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL));
}

char *map(size_t size)
{
    return mmap(NULL, size, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

char *hex(uintptr_t value)
{
    static char text[20];
    sprintf(text, "%lx", value);
    return text;
}

uintptr_t unhex(const char *text)
{
    return strtoul(text, NULL, 16);
}

void write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    CHECK(write(fd, text, strlen(text)) == (ssize_t)strlen(text) && !close(fd));
}

int holds(int fd, const char *text)
{
    char got[256];
    ssize_t size = read(fd, got, sizeof got);
    return size == (ssize_t)strlen(text) && !memcmp(got, text, size);
}

static uintptr_t from_base_page(int slot)
{
    volatile uintptr_t page = 0x10000;
    return SPLIT_STACK ? ((uintptr_t *)page)[slot] : 0;
}

uintptr_t window_base(void) { return from_base_page(0); }
uintptr_t control_base(void) { return from_base_page(1); }

int main(int argc, char **argv)
{
    region_end = map(PAGE) + PAGE; /* mappings are handed out from the top */
    for (typeof(next_role) role = roles; argc > 1 && role < next_role; role++) {
        if (!strcmp(role->name, argv[1])) {
            role->run(argv[2]);
            return 0;
        }
    }
    return 98;
}
