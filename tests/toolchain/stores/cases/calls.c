/* System calls whose every pointer is into the heap, which is in a store. */
#include "cases.h"

#include <dirent.h>
#include <poll.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/utsname.h>

#define NEW(type, ...) ((type *)kept(&(type){__VA_ARGS__}, sizeof(type)))

static void *kept(const void *value, size_t size)
{
    void *copy = memcpy(malloc(size), value, size);
    CHECK(occlum_store_of(copy));
    return copy;
}

void take_signal_stack(void)
{
    stack_t stack = {.ss_sp = malloc(65536), .ss_size = 65536}, seen;
    CHECK(!sigaltstack(&stack, NULL) && !sigaltstack(NULL, &seen) && seen.ss_sp == stack.ss_sp);
}

CASE(file_calls)
{
    enum { SIZE = (5 << 20) + 17 };
    char *out = malloc(SIZE), *in = calloc(SIZE, 1), *name = strdup("/tmp/file");
    for (int i = 0; i < SIZE; i += 1000)
        out[i] = (char)mixed(i);
    int fd = open(name, O_RDWR | O_CREAT, 0600);
    CHECK(write(fd, out, SIZE) == SIZE && pread(fd, in, SIZE + 0, 0) == SIZE);
    for (int i = 0; i < SIZE; i += 1000)
        CHECK(in[i] == (char)mixed(i));
    char plain[3] = "";
    struct iovec *parts = kept((struct iovec[]){{strdup("ab"), 2}, {"", 0}, {"cde", 3}}, 48);
    CHECK(pwritev(fd, parts, 3, 1) == 5);
    in[3] = '!';
    CHECK(preadv(fd, (struct iovec[]){{plain, 2}, {in, 3}}, 2, 1) == 5);
    CHECK(!strcmp(plain, "ab") && !memcmp(in, "cde!", 4));
    struct stat *status = NEW(struct stat, 0);
    CHECK(!syscall(SYS_stat, name, status) && status->st_size == SIZE);
    CHECK(!symlink(name, strdup("/tmp/link")) && readlink(strdup("/tmp/link"), in, 99) == 9);
    CHECK(!memcmp(in, name, 9) && !rename(name, strdup("/tmp/moved")));
    CHECK(!chdir(strdup("/tmp")) && !strcmp(getcwd(in, 99), "/tmp"));
    struct flock *lock = NEW(struct flock, .l_type = F_WRLCK);
    CHECK(!fcntl(fd, F_GETLK, lock) && lock->l_type == F_UNLCK);
    int entries = 0;
    for (DIR *folder = opendir("."); readdir(folder);)
        entries++;
    CHECK(entries == 4);
    FILE *stream = fopen("text", "w+");
    CHECK(fprintf(stream, "%d %s", 7, name) == 11 && !fseek(stream, 0, SEEK_SET));
    CHECK(fscanf(stream, "%d %s", &entries, in) == 2 && entries == 7 && !strcmp(in, name));
    struct utsname *system = NEW(struct utsname, 0);
    CHECK(!uname(system) && !strcmp(system->machine, "x86_64"));

    /* The store's own descriptor outlives these. */
    CHECK(!syscall(SYS_close_range, 3, ~0u, 0));
    for (fd = 3; fd < 1024; fd++)
        CHECK(close(fd) && errno == EBADF);
    for (int i = 0; i < SIZE; i += 1000)
        CHECK(out[i] == (char)mixed(i));
}

CASE(socket_calls)
{
    struct sockaddr_un *address = NEW(struct sockaddr_un, AF_UNIX, "/tmp/socket");
    struct sockaddr_un *seen = NEW(struct sockaddr_un, 0);
    int server = socket(AF_UNIX, SOCK_DGRAM, 0), client = socket(AF_UNIX, SOCK_DGRAM, 0);
    CHECK(!bind(server, (void *)address, sizeof *address));
    CHECK(!getsockname(server, (void *)seen, NEW(socklen_t, sizeof *seen)));
    CHECK(!strcmp(seen->sun_path, address->sun_path));
    int *value = NEW(int, 0);
    CHECK(!getsockopt(server, SOL_SOCKET, SO_TYPE, value, NEW(socklen_t, 4)) &&
          *value == SOCK_DGRAM);
    CHECK(sendto(client, strdup("first"), 5, 0, (void *)address, sizeof *address) == 5);

    struct pollfd *polled = NEW(struct pollfd, server, POLLIN, 0);
    CHECK(poll(polled, 1, -1) == 1 && polled->revents == POLLIN);
    fd_set *set = NEW(fd_set, 0);
    FD_SET(server, set);
    FD_SET(client, set);
    CHECK(pselect(client + 1, set, NULL, NULL, NULL, NEW(sigset_t, 0)) == 1 &&
          !FD_ISSET(client, set));
    int watcher = epoll_create1(0);
    struct epoll_event *events = calloc(4, sizeof *events);
    CHECK(!epoll_ctl(watcher, EPOLL_CTL_ADD, server, NEW(struct epoll_event, EPOLLIN, {set})));
    CHECK(epoll_wait(watcher, events, 4, -1) == 1 && events->data.ptr == set);
    CHECK(!ioctl(server, FIONREAD, value) && *value == 5);
    char *text = strdup("........");
    CHECK(recv(server, text, 8, 0) == 5 && !strcmp(text, "first..."));

    int *pair = calloc(2, sizeof *pair), *ends = calloc(2, sizeof *ends);
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) && !pipe(ends));
    struct msghdr *message = NEW(struct msghdr, .msg_iov = NEW(struct iovec, strdup("second"), 6),
                                 .msg_iovlen = 1, .msg_control = calloc(1, CMSG_SPACE(4)),
                                 .msg_controllen = CMSG_SPACE(4));
    struct cmsghdr *control = CMSG_FIRSTHDR(message);
    *control = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(4), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(control), &ends[1], 4);
    CHECK(sendmsg(pair[0], message, 0) == 6);
    memset(control, 0, CMSG_SPACE(4));
    *message->msg_iov = (struct iovec){text, 4};
    CHECK(recvmsg(pair[1], message, 0) == 4 && message->msg_flags & MSG_TRUNC);
    CHECK(!strcmp(text, "secot...") && message->msg_control == control);
    CHECK(write(*(int *)CMSG_DATA(control), "x", 1) == 1 && read(ends[0], text, 8) == 1 &&
          *text == 'x');
    struct mmsghdr *many = calloc(2, sizeof *many);
    for (int i = 0; i < 2; i++) {
        CHECK(write(pair[0], "abc", 2 + i) == 2 + i);
        many[i].msg_hdr =
            (struct msghdr){.msg_iov = NEW(struct iovec, text + 4 * i, 4), .msg_iovlen = 1};
    }
    CHECK(recvmmsg(pair[1], many, 2, 0, NULL) == 2 && many[1].msg_len == 3 &&
          !strcmp(text, "abcoabc."));
}

CASE(echo) { printf("%s %s ", arguments[0], getenv("WORD")); }

CASE(process_calls)
{
    char *self = strdup("/proc/self/exe"), *words[] = {self, strdup("echo"), strdup("one"), NULL};
    char **list = kept(words, sizeof words);
    posix_spawn_file_actions_t actions;
    pid_t child;
    setenv("WORD", "two", 1);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
    CHECK(!posix_spawn(&child, self, &actions, NULL, list, environ) && !ending_of(child));
    if (!(child = vfork())) {
        execv(self, list);
        _exit(1);
    }
    int *status = NEW(int, -1);
    CHECK(waitpid(child, status, 0) == child && !*status);
    struct timespec *time = NEW(struct timespec, 0, 1000);
    CHECK(!nanosleep(time, time) && !clock_gettime(CLOCK_REALTIME, time) && time->tv_sec);
}
