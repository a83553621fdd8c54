#include "cases.h"

#include <arpa/inet.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/select.h>

CASE(descriptors_are_duplicated_and_reused_lowest_first)
{
    int ends[2];
    CHECK(!pipe(ends) && ends[0] == 3 && dup(ends[1]) == 5 && dup2(5, 100) == 100);
    CHECK(fcntl(5, F_DUPFD_CLOEXEC, 100) == 101 && fcntl(101, F_GETFD) == FD_CLOEXEC);
    CHECK(write(101, "x", 1) == 1 && holds(3, "x") && !close(4) && dup(0) == 4);
    FAILS(dup2(0, 1 << 20), EBADF);
    FAILS(dup2(0, -1), EBADF);
    FAILS(close(50), EBADF);
    FAILS(write(3, "x", 1), EBADF);
    FAILS(lseek(3, 0, SEEK_SET), ESPIPE);
}

enum { STREAM = 3 << 20 };

static void *produce(void *fd)
{
    unsigned char *bytes = malloc(STREAM);
    for (int i = 0; i < STREAM; i++)
        bytes[i] = i % 251;
    for (int at = 0, size = 1; at < STREAM; at += size, size = size * 7 % 150001) {
        size = size < STREAM - at ? size : STREAM - at;
        struct iovec parts[] = {{bytes + at, size / 2}, {NULL, 0}, {bytes + at + size / 2, size - size / 2}};
        CHECK(writev(*(int *)fd, parts, 3) == size);
    }
    return close(*(int *)fd), NULL;
}

CASE(a_pipe_keeps_order_when_it_is_polled_midway)
{
    static unsigned char got[50000];
    int ends[2], at = 0;
    CHECK(!pipe(ends));
    pthread_t writer = in_thread(produce, &ends[1]);
    for (ssize_t size; (size = read(ends[0], got, 1 + at % sizeof got)) > 0;) {
        for (int i = 0; i < size; i++)
            CHECK(got[i] == at++ % 251);
        if (at > STREAM / 2)
            CHECK(poll(&(struct pollfd){ends[0], POLLIN}, 1, -1) == 1);
    }
    CHECK(at == STREAM && !join(writer));
}

static int records[2];
static void *write_records(void *letter)
{
    char record[3000];
    for (int i = 0; i < 200; i++)
        CHECK(write(records[1], memset(record, (long)letter, 3000), 3000) == 3000);
    return NULL;
}

CASE(small_pipe_writes_do_not_interleave)
{
    char record[3000];
    CHECK(!pipe(records));
    for (long letter = 'a'; letter < 'd'; letter++)
        in_thread(write_records, (void *)letter);
    FILE *input = fdopen(records[0], "r");
    for (int i = 0; i < 600; i++)
        CHECK(fread(record, 3000, 1, input) == 1 && !memcmp(record, record + 1, 2999));
}

enum { RECORD = 4000, RECORDS = 5000 };

static void *write_in_parts(void *unused)
{
    static char record[RECORD];
    const struct iovec parts[] = {{record, 1000}, {record + 1000, RECORD - 1000}};
    for (int i = 0; i < RECORDS; i++)
        CHECK((i % 2 ? writev(records[1], parts, 2) : write(records[1], record, RECORD)) == RECORD);
    return unused;
}

CASE(a_reader_never_sees_part_of_a_small_pipe_write)
{
    char record[RECORD];
    CHECK(!pipe(records));
    in_thread(write_in_parts, NULL);
    for (int i = 0; i < RECORDS; i++) {
        CHECK(read(records[0], record, RECORD) == RECORD);
        if (i == RECORDS * 3 / 4) /* which moves the pipe to the host */
            CHECK(poll(&(struct pollfd){records[0], POLLIN}, 1, -1) == 1);
    }
}

CASE(a_small_write_to_a_nearly_full_pipe_is_whole_or_nothing)
{
    char record[RECORD] = "";
    int ends[2], written = 0, held;
    CHECK(!pipe2(ends, O_NONBLOCK));
    for (ssize_t size; (size = write(ends[1], record, RECORD)) >= 0; written += RECORD)
        CHECK(size == RECORD);
    CHECK(errno == EAGAIN && !ioctl(ends[0], FIONREAD, &held) && held == written);
}

CASE(a_nonblocking_pipe_fills_and_drains)
{
    char bytes[300000] = {0};
    int ends[2], held, capacity = ON_LINUX ? 65536 : 262144;
    CHECK(!pipe2(ends, O_NONBLOCK));
    FAILS(read(ends[0], bytes, 1), EAGAIN);
    CHECK(write(ends[1], bytes, 100) == 100 && read(ends[0], bytes, 100) == 100);
    CHECK(write(ends[1], bytes, sizeof bytes) == capacity);
    FAILS(write(ends[1], bytes, 1), EAGAIN);
    CHECK(!ioctl(ends[0], FIONREAD, &held) && held == capacity);
    CHECK(poll(&(struct pollfd){ends[1], POLLOUT}, 1, 0) == 0);
    CHECK(read(ends[0], bytes, sizeof bytes) == capacity);
    FAILS(read(ends[0], bytes, 1), EAGAIN);
}

CASE(poll_select_and_epoll_agree)
{
    int a[2], b[2], epoll = epoll_create1(0);
    struct epoll_event events[4];
    fd_set set;
    CHECK(!pipe(a) && !socketpair(AF_UNIX, SOCK_STREAM, 0, b));
    struct pollfd polled[] = {{a[0], POLLIN}, {b[0], POLLIN}, {-1, POLLIN}, {77, POLLIN}};
    CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, a[0], &(struct epoll_event){EPOLLIN | EPOLLET, {.u64 = 11}}));
    CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, b[0], &(struct epoll_event){EPOLLIN, {.u64 = 22}}));
    CHECK(poll(polled, 3, 1) == 0 && epoll_wait(epoll, events, 4, 1) == 0);

    pid_t pid = start_as("/bin/cases", "print", "x", 0, a[1]);
    CHECK(epoll_wait(epoll, events, 4, -1) == 1 && events[0].data.u64 == 11 && !finish(pid));
    CHECK(epoll_wait(epoll, events, 4, 0) == 0);
    CHECK(poll(polled, 4, -1) == 2 && polled[0].revents == POLLIN && polled[3].revents == POLLNVAL);
    FD_ZERO(&set);
    FD_SET(a[0], &set), FD_SET(b[0], &set);
    CHECK(select(64, &set, NULL, NULL, NULL) == 1 && FD_ISSET(a[0], &set) && !FD_ISSET(b[0], &set));

    CHECK(holds(a[0], "x") && !close(a[1]) && poll(polled, 1, -1) == 1 && polled[0].revents == POLLHUP);
    CHECK(!close(a[0]) && write(b[1], "y", 1) == 1);
    CHECK(epoll_wait(epoll, events, 4, -1) == 1 && events[0].data.u64 == 22);
}

static int watch(int epoll, int operation, int fd, uint64_t mark)
{
    return epoll_ctl(epoll, operation, fd, &(struct epoll_event){EPOLLIN, {.u64 = mark}});
}

static uint64_t marks(int epoll)
{
    struct epoll_event events[4];
    uint64_t sum = 0;
    for (int count = epoll_wait(epoll, events, 4, 0); count-- > 0;)
        sum += events[count].data.u64;
    return sum;
}

CASE(epoll_knows_an_entry_by_its_file_and_its_descriptor)
{
    for (int kind = 0; kind < 2; kind++) {
        int ends[2], epoll = epoll_create1(0);
        CHECK(!(kind ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) && write(ends[1], "x", 1) == 1);
        int first = ends[0], second = dup(first);
        CHECK(!watch(epoll, EPOLL_CTL_ADD, first, 1));
        FAILS(watch(epoll, EPOLL_CTL_DEL, second, 0), ENOENT);
        CHECK(!watch(epoll, EPOLL_CTL_ADD, second, 2) && marks(epoll) == 3);
        FAILS(watch(epoll, EPOLL_CTL_ADD, second, 0), EEXIST);
        CHECK(!watch(epoll, EPOLL_CTL_MOD, second, 4) && marks(dup(epoll)) == 5);
        CHECK(!close(first) && marks(epoll) == 5); /* an entry lasts as long as the file */
        CHECK(dup2(second, first) == first && !watch(epoll, EPOLL_CTL_DEL, first, 0) && marks(epoll) == 4);
        CHECK(!close(second) && marks(epoll) == 4 && !close(first) && marks(epoll) == 0);
    }
}

static int unix_socket(const char *name, int (*use)(int, const struct sockaddr *, socklen_t))
{
    struct sockaddr_un address = {AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    strcpy(address.sun_path, name);
    address.sun_path[0] *= name[0] != '@';
    return use(fd, (void *)&address, sizeof address) ? -1 : fd;
}

ROLE(unix_client)
{
    int fd = unix_socket(argument, connect);
    CHECK(send(fd, "ping", 4, 0) == 4 && holds(fd, "pong") && holds(fd, ""));
}

ROLE(cannot_connect) { FAILS(unix_socket(argument, connect), ECONNREFUSED); }

CASE(unix_sockets_connect_processes_by_name)
{
    const char *names[] = {"/work/socket", "@abstract"};
    for (int i = 0; i < 2; i++) {
        int listener = unix_socket(names[i], bind);
        FAILS(unix_socket(names[i], connect), ECONNREFUSED);
        FAILS(unix_socket(names[i], bind), EADDRINUSE);
        CHECK(!listen(listener, 4));
        pid_t client = start("unix_client", names[i]);
        CHECK(poll(&(struct pollfd){listener, POLLIN}, 1, -1) == 1);
        int fd = accept(listener, NULL, NULL);
        CHECK(holds(fd, "ping") && write(fd, "pong", 4) == 4 && !close(fd) && !finish(client));
        unlink(names[i]);
        CHECK(!close(listener) && unix_socket(names[i], bind) >= 0);
    }
}

SANDBOX_CASE(there_is_no_network_without_a_grant, "confinement")
{
    FAILS(socket(AF_INET, SOCK_STREAM, 0), EACCES);
    FAILS(socket(AF_NETLINK, SOCK_RAW, 0), EAFNOSUPPORT);
}

/* For test_command.py. The test owns both ports, and has granted only the first. */
ROLE(tcp_client)
{
    int granted, other, fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(sscanf(argument, "%d,%d", &granted, &other) == 2);
    struct sockaddr_in address = {AF_INET, htons(other), {htonl(INADDR_LOOPBACK)}};
    FAILS(connect(fd, (void *)&address, sizeof address), EACCES);
    FAILS(sendto(fd, "x", 1, MSG_FASTOPEN, (void *)&address, sizeof address), EOPNOTSUPP);
    FAILS(socket(AF_INET, SOCK_DGRAM, 0), EACCES);
    FAILS(listen(fd, 1), EACCES);
    address.sin_port = htons(granted);
    FAILS(bind(fd, (void *)&address, sizeof address), EACCES);
    CHECK(!connect(fd, (void *)&address, sizeof address) && write(fd, "hello", 5) == 5);
}

ROLE(tcp_server)
{
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    CHECK(!bind(listener, (void *)&address, size) && !listen(listener, 1));
    CHECK(!getsockname(listener, (void *)&address, &size));
    dprintf(1, "%d\n", ntohs(address.sin_port));
    CHECK(write(accept(listener, (void *)&address, &size), "served", 6) == 6);
    CHECK(address.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
}

CASE(select_clears_the_bits_past_its_count)
{
    int ends[2];
    fd_set set = {0};
    CHECK(!pipe(ends));
    FD_SET(ends[1], &set), FD_SET(40, &set);
    CHECK(select(ends[1] + 1, NULL, &set, NULL, NULL) == 1 && !FD_ISSET(40, &set));
}

CASE(a_unix_socket_says_whether_it_listens)
{
    struct sockaddr_un name = {AF_UNIX, "/work/socket"};
    int listens, fd = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!bind(fd, (void *)&name, sizeof name));
    CHECK(!getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){4}) && !listens);
    CHECK(!listen(fd, 1));
    CHECK(!getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){4}) && listens == 1);
}

CASE(a_full_table_of_descriptors_loses_no_data)
{
    struct sockaddr_un name = {AF_UNIX, "/work/socket"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!bind(listener, (void *)&name, sizeof name) && !listen(listener, 1));
    CHECK(!connect(client, (void *)&name, sizeof name) && write(client, "sent", 4) == 4);
    write_file("/work/file", "kept");
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 16}));
    while (dup(client) >= 0) {}
    FAILS(open("/work/file", O_WRONLY | O_TRUNC), EMFILE);
    FAILS(open("/work/new", O_WRONLY | O_CREAT, 0666), EMFILE);
    FAILS(accept(listener, NULL, NULL), EMFILE);
    FAILS(access("/work/new", F_OK), ENOENT);
    CHECK(!close(15) && holds(open("/work/file", O_RDONLY), "kept"));
    CHECK(!close(15) && holds(accept(listener, NULL, NULL), "sent"));
}

/* The next two run out of the host's files before their own table is full. */
ROLE(accept_with_few_host_files)
{
    struct sockaddr_un name = {AF_UNIX, "/work/socket"};
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), last = -1, accepted;
    int client = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!bind(listener, (void *)&name, sizeof name) && !listen(listener, 1));
    CHECK(!connect(client, (void *)&name, sizeof name) && write(client, "sent", 4) == 4);
    write_file("/work/file", "");
    for (int fd; (fd = open("/work/file", O_RDONLY)) >= 0;)
        last = fd;
    FAILS(accept(listener, NULL, NULL), ENFILE);
    while ((accepted = accept(listener, NULL, NULL)) < 0)
        CHECK(errno == ENFILE && !close(last--));
    CHECK(holds(accepted, "sent"));
}

ROLE(spawn_with_no_host_files)
{
    write_file("/work/file", "kept");
    int first = open("/work/file", O_RDONLY);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 1, "/work/file", O_WRONLY | O_TRUNC, 0);
    while (open("/work/file", O_RDONLY) >= 0) {}
    CHECK(posix_spawn(NULL, "/bin/cases", &actions, NULL, (char *[]){"cases", NULL}, NULL) == ENFILE);
    CHECK(holds(first, "kept"));
}
