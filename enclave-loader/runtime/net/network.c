/* The kinds of socket. */
#include "base/log.h"
#include "net/host_socket.h"

/* The first that fits is used. A type of 0 fits any. */
static const struct family {
    int family, type;
    int (*make)(struct file **, struct network *, struct socket_kind, const struct socket_user *);
    int (*make_pair)(struct file **, struct network *, struct socket_kind,
                     const struct socket_user *);
} families[] = {
    {AF_UNIX, 0, unix_new, unix_pair},
    {AF_INET, SOCK_STREAM, tcp_new, NULL},
    {AF_INET6, SOCK_STREAM, tcp_new, NULL},
    {AF_INET, SOCK_DGRAM, udp_new, NULL},
    {AF_INET6, SOCK_DGRAM, udp_new, NULL},
};

static int find_family(struct socket_kind kind, const struct family **found)
{
    int error = -EAFNOSUPPORT;
    for (size_t i = 0; i < sizeof families / sizeof *families && error; i++) {
        *found = &families[i];
        if (families[i].family == kind.family)
            error = families[i].type && families[i].type != kind.type ? -EACCES : 0;
    }
    if (error)
        explain("sockets of family %d and type %d are not served, and no option allows them",
                kind.family, kind.type);
    return error;
}

int socket_new(struct file **file, struct network *network, struct socket_kind kind,
               const struct socket_user *user)
{
    const struct family *family;
    int error = find_family(kind, &family);
    return error ? error : family->make(file, network, kind, user);
}

int socket_pair(struct file *files[2], struct network *network, struct socket_kind kind,
                const struct socket_user *user)
{
    const struct family *family;
    if (find_family(kind, &family) || !family->make_pair)
        return -EAFNOSUPPORT;
    return family->make_pair(files, network, kind, user);
}
