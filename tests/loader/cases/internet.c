/* TCP, UDP and names, for the tests in network/, which own every address that is used here. */
#include "cases.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/sendfile.h>

struct place {
    union { struct sockaddr any; struct sockaddr_in v4; struct sockaddr_in6 v6; };
    socklen_t size;
};

static struct place place_of(const char *ip, int port)
{
    struct place place = {.v6 = {AF_INET6, htons(port)}, .size = sizeof place.v6};
    if (!strchr(ip, ':'))
        place = (struct place){.v4 = {AF_INET, htons(port), {inet_addr(ip)}}, .size = sizeof place.v4};
    else
        CHECK(inet_pton(AF_INET6, ip, &place.v6.sin6_addr) == 1);
    return place;
}

static int port_of(int fd)
{
    struct place name = {.size = sizeof name.v6};
    return getsockname(fd, &name.any, &name.size) ? -1 : ntohs(name.v4.sin_port);
}

static void look_up(const char *name, int family)
{
    struct addrinfo *found, hints = {AI_ADDRCONFIG, family, SOCK_STREAM};
    int error = getaddrinfo(name, "1", &hints, &found);
    printf("%s", !error ? "" : error == EAI_NONAME ? "unknown" : error == EAI_AGAIN ? "again" : gai_strerror(error));
    for (char text[64]; !error && found; found = found->ai_next) {
        CHECK(!getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST));
        printf("%s ", text);
    }
    puts("");
}

static long obey(int fd, const char *verb, struct place to)
{
    struct msghdr message = {&to, to.size, &(struct iovec){"x", 1}, 1};
    int on = 1;
#define VERB(name, call) if (!strcmp(verb, name)) return call
    VERB("bind", bind(fd, &to.any, to.size));
    VERB("connect", connect(fd, &to.any, to.size));
    VERB("disconnect", connect(fd, &(struct sockaddr){AF_UNSPEC}, 16));
    VERB("share", setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, 4) | setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &on, 4));
    VERB("port", port_of(fd));
    VERB("close", close(fd));
    VERB("write", write(fd, "x", 1));
    VERB("sendfile", sendfile(fd, open("/ro/text", O_RDONLY), NULL, 1));
    VERB("sendto", sendto(fd, "x", 1, 0, &to.any, to.size));
    VERB("sendmsg", sendmsg(fd, &message, 0));
    VERB("sendmmsg", syscall(SYS_sendmmsg, fd, &(struct mmsghdr){message}, 1, 0));
    to.any.sa_family = AF_UNSPEC; /* which Linux reads as AF_INET */
    VERB("sendto_unspecified", sendto(fd, "x", 1, 0, &to.any, to.size));
    return errno = ENOSYS, -1;
}

/* Prints all of the buffer that was written to, whatever the call says. */
static void hear(int fd, const char *verb)
{
    char text[64] = "";
    struct msghdr message = {.msg_iov = &(struct iovec){text, 63}, .msg_iovlen = 1};
    CHECK(0 < (!strcmp(verb, "read")       ? read(fd, text, 63)
               : !strcmp(verb, "recvmsg")  ? recvmsg(fd, &message, 0)
               : !strcmp(verb, "recvmmsg") ? recvmmsg(fd, &(struct mmsghdr){message}, 1, 0, NULL)
                                           : recv(fd, text, 63, MSG_PEEK)));
    puts(text);
}

/* Each line of input is VERB NUMBER TEXT PORT, and gets a line: a result, or minus an errno. */
ROLE(network_shell)
{
    char verb[32], text[300];
    for (int fd, port; scanf("%31s %d %299s %d", verb, &fd, text, &port) == 4; fflush(stdout)) {
        long result;
        if (!strcmp(verb, "look_up")) {
            look_up(text, fd);
        } else if (!strcmp(verb, "hear")) {
            hear(fd, text);
        } else {
            result = strcmp(verb, "socket") ? obey(fd, verb, place_of(text, port)) : socket(fd, port, 0);
            printf("%ld\n", result < 0 ? -errno : result);
        }
    }
}

/* Sends to an address that another thread keeps changing from the first port to the second. */
static volatile struct sockaddr_in changing;
static int ports[2];

static void *change_port(void *unused)
{
    for (unsigned i = 0;; i++)
        changing.sin_port = htons(ports[i % 2]);
    return unused;
}

ROLE(race_the_destination)
{
    CHECK(sscanf(argument, "%d,%d", ports, ports + 1) == 2);
    changing = place_of("127.0.0.1", ports[0]).v4;
    struct msghdr message = {(void *)&changing, sizeof changing, &(struct iovec){"x", 1}, 1};
    struct mmsghdr two[2] = {{message}, {message}};
    int fd = socket(AF_INET, SOCK_DGRAM, 0), sent = 0, refused = 0;
    in_thread(change_port, NULL);
    while (sent < 2000 || refused < 2000) {
        long result = (sent + refused) % 2 ? sendmsg(fd, &message, 0) : syscall(SYS_sendmmsg, fd, two, 2, 0);
        CHECK(result > 0 || errno == EACCES);
        sent += result > 0, refused += result < 0;
    }
}

/* The rest run on Linux too. They bind only to ports that the host picks. */
static int bound(int type, const char *ip, struct place *name)
{
    int fd = socket(AF_INET, type, 0);
    *name = place_of(ip, 0);
    CHECK(!bind(fd, &name->any, name->size));
    *name = place_of("127.0.0.1", port_of(fd));
    return fd;
}

ROLE(udp_is_as_on_linux)
{
    struct place name, from = {.size = sizeof from.v6};
    int server = bound(SOCK_DGRAM, "127.0.0.1", &name), client = socket(AF_INET, SOCK_DGRAM, 0);
    char text[8];
    FAILS(write(client, "x", 1), EDESTADDRREQ);
    FAILS(sendto(client, "x", 1, 0, &name.any, 4), EINVAL);
    FAILS(listen(server, 1), EOPNOTSUPP);
    FAILS(bind(server, &(struct sockaddr){AF_INET, {0, 0, 127, 0, 0, 1}}, 16), EINVAL);
    CHECK(sendto(client, "hello", 5, 0, &name.any, name.size) == 5 && !sendto(client, "", 0, 0, &name.any, name.size));
    CHECK(recvfrom(server, text, 2, MSG_TRUNC | MSG_PEEK, &from.any, &from.size) == 5 && from.size == 16);
    CHECK(ntohs(from.v4.sin_port) == port_of(client) && holds(server, "hello") && !recv(server, text, 8, 0));
    CHECK(sendto(server, "back", 4, 0, &from.any, from.size) == 4 && holds(client, "back"));
    FAILS(recv(client, text, 8, MSG_DONTWAIT), EAGAIN);
    CHECK(!setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000}, 16));
    FAILS(recv(client, text, 8, 0), EAGAIN);
    CHECK(!setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0}, 16));

    CHECK(!connect(client, &name.any, name.size) && writev(client, (struct iovec[]){{"a", 1}, {"b", 1}}, 2) == 2);
    CHECK(holds(server, "ab") && !getpeername(client, &from.any, &from.size) && from.v4.sin_port == name.v4.sin_port);
    CHECK(!shutdown(client, SHUT_RD) && !recv(client, text, 8, 0));
    CHECK(!connect(client, &(struct sockaddr){AF_UNSPEC}, 16));
    FAILS(write(client, "x", 1), EDESTADDRREQ);
    CHECK(sendto(client, "again", 5, 0, &name.any, name.size) == 5 && !close(client) && holds(server, "again"));

    client = socket(AF_INET, SOCK_DGRAM, 0), from = place_of("127.0.0.1", 0);
    setsockopt(client, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, 4); /* qemu lacks it */
    CHECK(!bind(client, &from.any, from.size));
    for (int i = 0; i < 2; i++)
        CHECK(sendto(client, "late", 4, 0, &name.any, name.size) == 4 && holds(server, "late"));
}

ROLE(a_udp_server_answers_from_the_address_that_was_asked)
{
    struct place name, from = {.size = sizeof from.v6};
    int server = bound(SOCK_DGRAM, "0.0.0.0", &name), client = socket(AF_INET, SOCK_DGRAM, 0);
    struct { struct cmsghdr header; struct in_pktinfo info; } control;
    struct msghdr message = {&from, from.size, &(struct iovec){(char[1]){0}, 1}, 1, .msg_control = &control,
                             .msg_controllen = sizeof control};
    name.v4.sin_addr.s_addr = inet_addr("127.0.0.2");
    CHECK(!setsockopt(server, IPPROTO_IP, IP_PKTINFO, &(int){1}, 4));
    CHECK(!connect(client, &name.any, name.size) && write(client, "x", 1) == 1 && recvmsg(server, &message, 0) == 1);
    CHECK(control.header.cmsg_type == IP_PKTINFO && control.info.ipi_addr.s_addr == name.v4.sin_addr.s_addr);
    CHECK(sendmsg(server, &message, 0) == 1 && holds(client, "x"));
    control.header.cmsg_type = IP_RETOPTS; /* which could give a route */
    if (!ON_LINUX)
        FAILS(sendmsg(server, &message, 0), EOPNOTSUPP);
}

ROLE(the_usual_socket_options_work)
{
    static const int options[][3] = {
        {SOL_SOCKET, SO_REUSEPORT, 1}, {SOL_SOCKET, SO_BROADCAST, 1}, {SOL_SOCKET, SO_OOBINLINE, 1},
        {IPPROTO_TCP, TCP_USER_TIMEOUT, 900}, {IPPROTO_TCP, TCP_SYNCNT, 3}, {IPPROTO_TCP, TCP_NOTSENT_LOWAT, 99},
        {IPPROTO_IP, IP_TOS, 16}, {IPPROTO_IP, IP_TTL, 9}};
    struct place name;
    struct linger linger;
    int value, listener = bound(SOCK_STREAM, "127.0.0.1", &name), fd = socket(AF_INET, SOCK_STREAM, 0);
    for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
        CHECK(!setsockopt(fd, options[i][0], options[i][1], &options[i][2], 4));
        CHECK(!getsockopt(fd, options[i][0], options[i][1], &value, &(socklen_t){4}) && value == options[i][2]);
    }
    CHECK(!setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 30}, 8));
    CHECK(!getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){8}) && linger.l_onoff && linger.l_linger == 30);
    CHECK(!listen(listener, 1) && !connect(fd, &name.any, name.size));
    int served = accept(listener, NULL, NULL);
    CHECK(!setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, 8) && !close(fd));
    FAILS(read(served, &value, 1), ECONNRESET);

    static const int refused[][2] = {
        {SOL_SOCKET, SO_BINDTODEVICE}, {SOL_SOCKET, SO_ATTACH_FILTER}, {SOL_SOCKET, SO_MARK}, {SOL_SOCKET, SO_RCVBUFFORCE},
        {IPPROTO_IP, IP_OPTIONS}, {IPPROTO_IP, IP_TRANSPARENT}, {IPPROTO_IP, IP_ADD_MEMBERSHIP}, {IPPROTO_TCP, TCP_REPAIR}};
    for (size_t i = 0; i < sizeof refused / sizeof *refused && !ON_LINUX; i++)
        FAILS(setsockopt(served, refused[i][0], refused[i][1], (char[16]){0}, 16), ENOPROTOOPT);
}

/* For --explain. It asks for everything twice, and then for more than is ever explained. */
ROLE(be_denied)
{
    for (int i = 0; i < 2; i++) {
        FAILS(open("/srv/\033[2Jsite", O_RDONLY), ENOENT);
        FAILS(open("/ro/text", O_WRONLY), EROFS);
        FAILS(socket(AF_INET, SOCK_STREAM, 0), EACCES);
        FAILS(syscall(SYS_ptrace), ENOSYS);
        FAILS(open("/work/absent", O_RDONLY), ENOENT);
    }
    for (int i = 0; argument && i < 2000; i++)
        FAILS(syscall(5000 + i), ENOSYS);
}
