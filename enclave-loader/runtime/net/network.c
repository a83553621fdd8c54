/* The families of sockets, and the addresses that the host has granted. */
#include "net/host_socket.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

/* The first that fits is used. A type of 0 fits any. */
static const struct family {
    int family, type;
    int (*make)(struct file **, struct network *, struct socket_kind, struct quota *);
    int (*make_pair)(struct file **, struct network *, struct socket_kind, struct quota *);
} families[] = {
    {AF_UNIX, 0, unix_new, unix_pair},
    {AF_INET, SOCK_STREAM, tcp_new, NULL},
    {AF_INET6, SOCK_STREAM, tcp_new, NULL},
};

static int find_family(struct socket_kind kind, const struct family **found)
{
    int error = -EAFNOSUPPORT;
    for (size_t i = 0; i < sizeof families / sizeof *families && error; i++) {
        *found = &families[i];
        if (families[i].family == kind.family)
            error = families[i].type && families[i].type != kind.type ? -EACCES : 0;
    }
    return error;
}

int socket_new(struct file **file, struct network *network, struct socket_kind kind,
               struct quota *quota)
{
    const struct family *family;
    int error = find_family(kind, &family);
    return error ? error : family->make(file, network, kind, quota);
}

int socket_pair(struct file *files[2], struct network *network, struct socket_kind kind,
                struct quota *quota)
{
    const struct family *family;
    if (find_family(kind, &family) || !family->make_pair)
        return -EAFNOSUPPORT;
    return family->make_pair(files, network, kind, quota);
}

struct endpoint {
    struct endpoint *next;
    bool listen;
    struct address address;
};

static bool parse_endpoint(struct address *address, const char *text)
{
    char name[INET6_ADDRSTRLEN + 2], *end;
    const char *colon = strrchr(text, ':');
    size_t length = colon ? (size_t)(colon - text) : 0;
    if (!length || length >= sizeof name || colon[1] < '0' || colon[1] > '9')
        return false;
    unsigned long port = strtoul(colon + 1, &end, 10);
    if (*end || port > UINT16_MAX)
        return false;
    memcpy(name, text, length);
    name[length] = 0;
    bool v6 = name[0] == '[' && name[length - 1] == ']';
    address->v4.sin_port = htons((uint16_t)port); /* in the same place for both families */
    address->any.sa_family = v6 ? AF_INET6 : AF_INET;
    address->size = v6 ? sizeof address->v6 : sizeof address->v4;
    if (!v6)
        return inet_pton(AF_INET, name, &address->v4.sin_addr) == 1;
    name[length - 1] = 0;
    return inet_pton(AF_INET6, name + 1, &address->v6.sin6_addr) == 1;
}

int network_grant(struct network *network, const char *text, bool listen)
{
    struct endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint || !parse_endpoint(&endpoint->address, text)) {
        int error = endpoint ? -EINVAL : -ENOMEM;
        free(endpoint);
        return error;
    }
    endpoint->listen = listen;
    endpoint->next = network->endpoints;
    network->endpoints = endpoint;
    return 0;
}

void network_free(struct network *network)
{
    for (struct endpoint *endpoint; (endpoint = network->endpoints); free(endpoint))
        network->endpoints = endpoint->next;
}

const struct address *network_granted(const struct network *network, const struct address *wanted,
                                      bool listen)
{
    for (const struct endpoint *endpoint = network->endpoints; endpoint;
         endpoint = endpoint->next) {
        const struct address *a = &endpoint->address;
        if (endpoint->listen == listen && a->any.sa_family == wanted->any.sa_family &&
            a->v4.sin_port == wanted->v4.sin_port &&
            (a->any.sa_family == AF_INET
                 ? a->v4.sin_addr.s_addr == wanted->v4.sin_addr.s_addr
                 : !memcmp(&a->v6.sin6_addr, &wanted->v6.sin6_addr, sizeof a->v6.sin6_addr)))
            return a;
    }
    return NULL;
}
