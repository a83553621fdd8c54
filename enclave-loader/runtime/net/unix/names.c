/* What Unix sockets are found by: a file, a path where no file can be made, or an abstract name. */
#include "base/log.h"
#include "net/unix/unix.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_AT = offsetof(struct sockaddr_un, sun_path) };

static int name_from(struct unix_name *name, const struct address *address)
{
    if (address->size < NAME_AT || address->size > sizeof address->local ||
        address->any.sa_family != AF_UNIX)
        return -EINVAL;
    size_t size = address->size - NAME_AT;
    name->size =
        (uint8_t)(address->local.sun_path[0] ? strnlen(address->local.sun_path, size) : size);
    memcpy(name->bytes, address->local.sun_path, name->size);
    return 0;
}

void unix_name_to_address(const struct unix_name *name, struct address *address)
{
    *address = (struct address){.storage = {AF_UNIX}, .size = NAME_AT + name->size};
    memcpy(address->local.sun_path, name->bytes, name->size);
    address->size += name->size && name->bytes[0]; /* a path has its end counted */
}

static bool is_at(const struct unix_socket *local, const struct address *address,
                  const struct unix_name *name)
{
    if (local->node || address->node)
        return local->node && address->node &&
               identity_equal(local->node->identity, address->node->identity);
    if (local->path || address->path)
        return local->path && address->path && !strcmp(local->path, address->path);
    return local->name.size == name->size && !memcmp(local->name.bytes, name->bytes, name->size);
}

static struct unix_socket *find_locked(const struct network *network, const struct address *address,
                                       const struct unix_name *name)
{
    struct unix_socket *local = network->bound;
    while (local && !is_at(local, address, name))
        local = local->next_bound;
    return local;
}

int unix_find_locked(const struct unix_socket *local, const struct address *address,
                     struct unix_socket **found)
{
    struct unix_name name;
    if (name_from(&name, address) || !name.size)
        return -EINVAL;
    if ((*found = find_locked(local->socket.network, address, &name)))
        return (*found)->type == local->type ? 0 : -EPROTOTYPE;
    if (address->node)
        explain("no program here is bound to %.*s, and no option reaches the host's Unix sockets",
                name.size, name.bytes);
    return address->path ? -ENOENT : -ECONNREFUSED;
}

struct unix_socket *unix_find_serial_locked(const struct network *network, uint64_t serial)
{
    struct unix_socket *local = network->bound;
    while (local && local->serial != serial)
        local = local->next_bound;
    return local;
}

/* As Linux does for an empty name: an abstract one of five hexadecimal digits. */
static void make_up_locked(struct network *network, const struct address *address,
                           struct unix_name *name)
{
    name->bytes[0] = 0;
    for (int tries = 0; !tries || (tries < 100 && find_locked(network, address, name)); tries++)
        name->size = (uint8_t)(
            1 + sprintf(name->bytes + 1, "%05x", (unsigned)++network->last_serial & 0xfffff));
}

static int bind_locked(struct unix_socket *local, const struct address *address)
{
    struct network *network = local->socket.network;
    struct unix_name name;
    if (name_from(&name, address) || local->socket.bound || local->spare < 0)
        return -EINVAL;
    if (!name.size)
        make_up_locked(network, address, &name);
    if (find_locked(network, address, &name))
        return -EADDRINUSE;
    if (address->path && !(local->path = strdup(address->path)))
        return -ENOMEM;
    local->node = address->node ? file_hold(address->node) : NULL;
    local->name = name;
    local->next_bound = network->bound;
    network->bound = local;
    local->socket.bound = true;
    return 0;
}

int unix_bind(struct file *file, const struct socket_user *user UNUSED,
              const struct address *address)
{
    unix_lock(unix_of(file));
    int error = bind_locked(unix_of(file), address);
    unix_unlock(unix_of(file));
    return error;
}

void unix_unbind_locked(struct unix_socket *local)
{
    struct unix_socket **link = &local->socket.network->bound;
    while (*link != local)
        link = &(*link)->next_bound;
    *link = local->next_bound;
    free(local->path);
}
