/* The endpoints that have written to a UDP socket in the last three minutes. All zeros is none. */
#ifndef NET_IP_SENDERS_H
#define NET_IP_SENDERS_H

#include "net/ip/endpoint.h"

struct senders {
    struct mutex mutex;
    struct sender_table *table; /* charged to the quota once it is reserved */
};

/* Returns false if there is no memory for the table. */
bool senders_reserve(struct senders *senders, struct quota *quota);
void senders_free(struct senders *senders, struct quota *quota);

/* Needs the table. It may forget another endpoint, if thousands have written since. */
void senders_add(struct senders *senders, struct endpoint endpoint);
bool senders_have(struct senders *senders, struct endpoint endpoint);

#endif
