/* What the calls on sockets share. The gate has checked that the file has `socket` operations. */
#ifndef SYSCALLS_NET_SOCKETS_H
#define SYSCALLS_NET_SOCKETS_H

#include "syscalls/calls.h"

static inline const struct socket_ops *socket_ops(const struct call *call)
{
    return call->file->ops->socket;
}

/* addresses.c */
int get_address(const struct call *call, struct address *address, uint64_t at, uint64_t size);

/*
 * If the address is a path, these find its file or make it, and the address must then be put.
 * `canonical` is room for the address to use.
 */
int find_socket_file(const struct call *call, struct address *address, char canonical[PATH_MAX]);
int make_socket_file(const struct call *call, struct address *address, char canonical[PATH_MAX]);
void remove_socket_file(const struct call *call, const struct address *address);
void address_put(struct address *address);

/* Stores as much as the length at `size_address` allows, and then the true length there. */
int put_sized(const struct call *call, uint64_t address, uint64_t size_address, const void *value,
              socklen_t size);

#endif
