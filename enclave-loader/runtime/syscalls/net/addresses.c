/* Addresses in a program's memory, and the files of those that are paths. */
#include "syscalls/net/sockets.h"

#include <string.h>
#include <unistd.h>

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

static int get_path(const struct call *call, struct path *path, const char *text)
{
    return path_get(path, &call->process->view, &call->process->descriptors, AT_FDCWD, text);
}

static int use_path_alone(const struct call *call, struct address *address, const char *text,
                          char canonical[PATH_MAX])
{
    address->path = canonical_path(call, text, canonical) ? strcpy(canonical, text) : canonical;
    return 0;
}

static int open_node(const struct call *call, struct address *address, struct path path, int flags)
{
    return fs_open_socket(&address->node, path, flags, call->process->quota);
}

/* To use a socket's file takes the right to write to it. */
static int open_existing(const struct call *call, struct address *address, struct path path,
                         int flags)
{
    int error = open_node(call, address, path, flags);
    if (error || fs_access(path, true, W_OK) != -EACCES)
        return error;
    address_put(address);
    return -EACCES;
}

int find_socket_file(const struct call *call, struct address *address, char canonical[PATH_MAX])
{
    const struct socket_path given = path_of(call, address);
    struct path path;
    if (!given.text[0])
        return 0;
    int error = get_path(call, &path, given.text);
    if (error)
        return error;
    error = open_existing(call, address, path, 0);
    path_put(path);
    return error == -ENOENT ? use_path_alone(call, address, given.text, canonical) : error;
}

/* Whether the last directory on the way that exists is one in which nothing can be made. */
static bool leads_to_read_only(struct path path)
{
    struct socket_path above;
    int error = -ENOENT;
    path.text = strcpy(above.text, path.text);
    for (char *slash; error == -ENOENT && (slash = strrchr(above.text, '/'));) {
        *slash = 0;
        path.text = slash == above.text ? "/" : above.text;
        error = fs_access(path, true, W_OK);
    }
    path.text = ".";
    return (error == -ENOENT ? fs_access(path, true, W_OK) : error) == -EROFS;
}

int make_socket_file(const struct call *call, struct address *address, char canonical[PATH_MAX])
{
    const struct socket_path given = path_of(call, address);
    struct path path;
    if (!given.text[0])
        return 0;
    int error = get_path(call, &path, given.text);
    if (error)
        return error;
    error = fs_mknod(path, S_IFSOCK | (0777 & ~call->process->view.umask));
    if (error == -EROFS || (error == -ENOENT && leads_to_read_only(path)))
        error = use_path_alone(call, address, given.text, canonical);
    else if (error == -EEXIST) /* libc refuses this. Programs with an older one rely on it. */
        error = open_existing(call, address, path, O_NOFOLLOW) ? -EEXIST : 0;
    else if ((address->is_new = !error) &&
             (error = open_node(call, address, path, O_NOFOLLOW)) == -ENFILE)
        fs_remove(path, false);
    path_put(path);
    return error == -EEXIST || error == -ECONNREFUSED ? -EADDRINUSE : error;
}

void remove_socket_file(const struct call *call, const struct address *address)
{
    const struct socket_path given = path_of(call, address);
    struct path path;
    if (address->is_new && !get_path(call, &path, given.text)) {
        fs_remove(path, false);
        path_put(path);
    }
}

void address_put(struct address *address)
{
    if (address->node)
        file_put(address->node);
}
