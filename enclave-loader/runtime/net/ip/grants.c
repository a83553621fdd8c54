#include "net/ip/grants.h"

#include "base/log.h"
#include "net/ip/host_name.h"

#include <arpa/inet.h>
#include <stdlib.h>

enum { IP_BITS = 128, V4_BITS = 32, DNS_PORT = 53 };

struct grant {
    struct grant *next;
    enum use use;
    uint16_t first_port, last_port;
    struct host_name *name; /* or else the next two */
    struct in6_addr ip;
    unsigned prefix;
};

static struct in6_addr masked(struct in6_addr ip, unsigned prefix)
{
    for (unsigned bit = prefix; bit < IP_BITS; bit++)
        ip.s6_addr[bit / 8] &= (uint8_t) ~(0x80 >> bit % 8);
    return ip;
}

/* ---- Reading a grant ------------------------------------------------------------------------- */

/* Ends the text at the last separator, and returns what followed it, or NULL. */
static char *cut(char *text, char separator)
{
    char *at = strrchr(text, separator);
    if (at)
        *at++ = 0;
    return at;
}

static bool parse_number(const char *text, unsigned most, unsigned *number)
{
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    *number = (unsigned)value;
    return *text >= '0' && *text <= '9' && !*end && value <= most;
}

static const char *parse_ports(struct grant *grant, char *text)
{
    const char *protocol = cut(text, '/'), *end = cut(text, '-');
    unsigned first, last;
    if (protocol && !strcmp(protocol, "udp"))
        grant->use = grant->use == TCP_LISTEN ? UDP_LISTEN : UDP_CONNECT;
    else if (protocol && strcmp(protocol, "tcp"))
        return "the protocol after the port must be /tcp or /udp";
    if (!parse_number(text, UINT16_MAX, &first) ||
        !parse_number(end ? end : text, UINT16_MAX, &last) || first > last)
        return "a port is a number up to 65535, or a rising range like 8000-8099";
    grant->first_port = (uint16_t)first;
    grant->last_port = (uint16_t)last;
    return NULL;
}

static const char *parse_host(struct network *network, struct grant *grant, char *text)
{
    const char *prefix = cut(text, '/');
    size_t length = strlen(text);
    unsigned bits = IP_BITS, given;
    struct in_addr v4;
    if (text[0] == '[' && text[length - 1] == ']') {
        text[length - 1] = 0;
        if (inet_pton(AF_INET6, text + 1, &grant->ip) != 1)
            return "what is in brackets is not an IPv6 address";
    } else if (inet_pton(AF_INET, text, &v4) == 1) {
        grant->ip = ip_from_v4(v4);
        bits = V4_BITS;
    } else if (prefix || !host_name_is_valid(text)) {
        return "not a name, address or range like db.example, 127.0.0.1, [::1], 10.0.0.0/8 or "
               "[fd00::]/8";
    } else {
        grant->name = host_name_add(&network->host_names, text);
        return grant->name ? NULL : "out of memory";
    }
    if (prefix && !parse_number(prefix, bits, &given))
        return "a prefix is a number of bits, up to 32 for IPv4 and 128 for IPv6";
    grant->prefix = prefix ? IP_BITS - bits + given : IP_BITS;
    if (!ip_equal(masked(grant->ip, grant->prefix), grant->ip))
        return "the address has bits set after its prefix: give the first of the range";
    return NULL;
}

static const char *parse(struct network *network, struct grant *grant, char *text)
{
    char *ports = cut(text, ':');
    if (!ports || strchr(ports, ']'))
        return "a port is missing, as in 127.0.0.1:80, [::1]:80 or db.example:5432";
    const char *problem = parse_ports(grant, ports);
    return problem ? problem : parse_host(network, grant, text);
}

const char *network_grant(struct network *network, const char *text, bool listen)
{
    struct grant parsed = {.next = network->grants, .use = listen ? TCP_LISTEN : TCP_CONNECT};
    struct grant *grant = malloc(sizeof *grant);
    char *copy = strdup(text);
    const char *problem = grant && copy ? parse(network, &parsed, copy) : "out of memory";
    free(copy);
    if (problem)
        free(grant);
    else
        *(network->grants = grant) = parsed;
    return problem;
}

void network_free(struct network *network)
{
    network_collect(network);
    for (struct grant *grant; (grant = network->grants); free(grant))
        network->grants = grant->next;
    host_names_free(&network->host_names);
}

/* ---- Checking -------------------------------------------------------------------------------- */

static bool has_port(const struct grant *grant, enum use use, uint16_t port)
{
    return grant->use == use && grant->first_port <= port && port <= grant->last_port;
}

/* No IPv6 range holds an IPv4 address. Nor does any hold 0.0.0.0 or ::, which lead elsewhere. */
static bool has_ip(const struct grant *grant, struct in6_addr ip)
{
    if (grant->prefix == IP_BITS || ip_is_any(ip))
        return grant->prefix == IP_BITS && ip_equal(ip, grant->ip);
    return ip_is_v4(ip) == ip_is_v4(grant->ip) && ip_equal(masked(ip, grant->prefix), grant->ip);
}

static bool holds(const struct grant *grant, struct in6_addr ip, bool however_old)
{
    return grant->name ? host_name_has(grant->name, ip, however_old) : has_ip(grant, ip);
}

static bool covers(const struct network *network, enum use use, struct endpoint endpoint,
                   bool however_old)
{
    for (const struct grant *grant = network->grants; grant; grant = grant->next)
        if (has_port(grant, use, endpoint.port) && holds(grant, endpoint.ip, however_old))
            return true;
    return false;
}

bool grants_cover(const struct network *network, enum use use, struct endpoint endpoint)
{
    return covers(network, use, endpoint, true);
}

bool grants_any(const struct network *network, enum use use)
{
    const struct grant *grant = network->grants;
    while (grant && grant->use != use)
        grant = grant->next;
    return grant;
}

bool grants_any_loopback(const struct network *network, enum use use)
{
    for (const struct grant *grant = network->grants; grant; grant = grant->next)
        if (grant->use == use &&
            (ip_is_loopback(grant->ip) || holds(grant, ip_loopback(true), true) ||
             holds(grant, ip_loopback(false), true)))
            return true;
    return false;
}

int grants_check(struct network *network, struct waiter *waiter, enum use use,
                 struct endpoint endpoint)
{
    if (covers(network, use, endpoint, false))
        return 0;
    for (const struct grant *grant = network->grants; grant; grant = grant->next) {
        if (!grant->name || !has_port(grant, use, endpoint.port))
            continue;
        if (host_name_refresh(grant->name, waiter) == -EINTR)
            return -EINTR;
        if (host_name_has(grant->name, endpoint.ip, false))
            return 0;
    }
    if (explaining())
        explain("an address is not granted: allow it with --%s %s%s",
                use == TCP_LISTEN || use == UDP_LISTEN ? "listen" : "connect",
                endpoint_text(endpoint).text, use >= UDP_CONNECT ? "/udp" : "");
    return -EACCES;
}

int network_look_up(struct network *network, struct waiter *waiter, const char *text,
                    struct in6_addr found[MAX_ADDRESSES])
{
    struct host_name *name = host_name_find(network->host_names, text);
    if (name) {
        int error = host_name_refresh(name, waiter);
        return error ? error : host_name_addresses(name, found);
    }
    for (const struct grant *grant = network->grants; grant; grant = grant->next)
        if (has_port(grant, UDP_CONNECT, DNS_PORT))
            return -EREMOTE;
    if (host_name_is_valid(text))
        explain("a name is not granted: allow it with --connect %s:PORT", text);
    return -EACCES;
}
