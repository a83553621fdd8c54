/* To sort addresses musl would try the route to each, at a port that is not granted. */
#include <sys/socket.h>

#define socket(family, type, protocol) (-1)
#include <../network/lookup_name.c>
