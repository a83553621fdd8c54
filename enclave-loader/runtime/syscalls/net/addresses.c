/* Addresses in a program's memory, and the files of those that are paths. */
#include "syscalls/net/sockets.h"

#include <string.h>

struct socket_path {
    char text[sizeof((struct sockaddr_un *)0)->sun_path + 1];
};

int get_address(const struct call *call, struct address *address, uint64_t at, uint64_t size)
{
    *address = (struct address){.storage = {0}, .size = (socklen_t)size};
    if (address->size > sizeof address->storage)
        return -EINVAL;
    return copy_in(call->process, &address->storage, at, address->size);
}

int put_sized(const struct call *call, uint64_t address, uint64_t size_address, const void *value,
              socklen_t size)
{
    int room;
    if (GET(room, size_address))
        return -EFAULT;
    if (room < 0)
        return -EINVAL;
    if (copy_out(call->process, address, value, (socklen_t)room < size ? (socklen_t)room : size))
        return -EFAULT;
    return PUT(size_address, size);
}

/* Empty if the address is no path. */
static struct socket_path path_of(const struct call *call, const struct address *address)
{
    struct socket_path path = {""};
    if (socket_ops(call)->takes_paths && address->any.sa_family == AF_UNIX &&
        address->size <= sizeof address->local)
        memcpy(path.text, address->local.sun_path, sizeof address->local.sun_path);
    return path;
}

int find_socket_file(const struct call *call, struct address *address, char path[PATH_MAX])
{
    const struct socket_path given = path_of(call, address);
    if (given.text[0])
        address->path = canonical_path(call, given.text, path) ? strcpy(path, given.text) : path;
    return 0;
}

int make_socket_file(const struct call *call, struct address *address, char path[PATH_MAX])
{
    return find_socket_file(call, address, path);
}

void remove_socket_file(const struct call *call UNUSED, const struct address *address UNUSED) {}

void address_put(struct address *address)
{
    if (address->node)
        file_put(address->node);
}
