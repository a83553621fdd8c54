/* For AI_ADDRCONFIG musl would connect to an address that is not granted. The host applies it. */
#define getaddrinfo __musl_getaddrinfo
#include <../network/getaddrinfo.c>
#undef getaddrinfo

int getaddrinfo(const char *restrict host, const char *restrict service,
                const struct addrinfo *restrict hints, struct addrinfo **restrict found)
{
    struct addrinfo plain = hints ? *hints : (struct addrinfo){0};
    plain.ai_flags &= ~AI_ADDRCONFIG;
    return __musl_getaddrinfo(host, service, hints ? &plain : 0, found);
}
