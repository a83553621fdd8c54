/* The host's resolver, and marks on messages. The conventions are those of files.h. */
#ifndef PLATFORM_NETWORK_H
#define PLATFORM_NETWORK_H

#include "platform/files.h"

#include <netinet/in.h>

/*
 * Finds a name's addresses, IPv4 ones mapped, and returns how many; or -EAGAIN if the host cannot
 * tell now. It may sleep for long, and nothing interrupts it.
 */
int platform_look_up(const char *name, struct in6_addr *found, int room);

/*
 * A message on a socket pair can carry a number other than 0, which goes where Linux would take a
 * descriptor that was sent with it. It costs a handle while in flight. Neither message has control
 * messages of its own.
 */
long platform_socket_send_marked(const struct cpu *cpu, int socket, struct msghdr message,
                                 int flags, uint64_t mark);
long platform_socket_receive_marked(const struct cpu *cpu, int socket, struct msghdr *message,
                                    int flags, uint64_t *mark);

#endif
