/* The runtime answers for granted names. DNS is asked about others only where a grant allows it. */
#define __res_msend_rc __ask_servers
#define __res_msend __unused_res_msend
#include <../network/res_msend.c>
#undef __res_msend_rc
#undef __res_msend

#include <resolv.h>

enum { SYS_look_up = 1020, MOST = 32, HEAD = 12, QUESTION_TAIL = 4 };

/* Adds a record for the name in the question. */
static int add_record(unsigned char *answer, int size, int type, const void *address, int length)
{
    const unsigned char head[] = {0xc0, HEAD, 0, type, 0, ns_c_in, 0, 0, 0, 1, 0, length};
    memcpy(answer + size, head, sizeof head);
    memcpy(answer + size + sizeof head, address, length);
    answer[7]++;
    return size + sizeof head + length;
}

/* Returns the answer's size, or -1 if it is for the servers to give. */
static int ask_runtime(const unsigned char *query, int size, unsigned char *answer, int room)
{
    char name[256];
    struct in6_addr found[MOST];
    int used = size > HEAD ? dn_expand(query, query + size, query + HEAD, name, sizeof name) : -1;
    if (used < 0 || HEAD + used + QUESTION_TAIL > size)
        return -1;
    size = HEAD + used + QUESTION_TAIL;
    long count = __syscall(SYS_look_up, name, found, MOST);
    if (count == -EREMOTE || count == -ENOSYS)
        return -1;

    int type = query[size - 4] << 8 | query[size - 3];
    memcpy(answer, query, size);
    memset(answer + 6, 0, HEAD - 6);
    answer[2] |= 0x80;
    answer[3] = count == -EAGAIN ? ns_r_servfail : count > 0 ? ns_r_noerror : ns_r_nxdomain;
    for (int i = 0; i < count && size + HEAD + (int)sizeof *found <= room; i++) {
        int length = IN6_IS_ADDR_V4MAPPED(&found[i]) ? 4 : 16;
        if (type == (length == 4 ? ns_t_a : ns_t_aaaa))
            size = add_record(answer, size, type, found[i].s6_addr + 16 - length, length);
    }
    return size;
}

hidden int __res_msend_rc(int count, const unsigned char *const *queries, const int *sizes,
                          unsigned char *const *answers, int *answer_sizes, int room,
                          const struct resolvconf *conf)
{
    for (int i = 0; i < count; i++)
        if ((answer_sizes[i] = ask_runtime(queries[i], sizes[i], answers[i], room)) < 0)
            return __ask_servers(count, queries, sizes, answers, answer_sizes, room, conf);
    return 0;
}

hidden int __res_msend(int count, const unsigned char *const *queries, const int *sizes,
                       unsigned char *const *answers, int *answer_sizes, int room)
{
    struct resolvconf conf;
    if (__get_resolv_conf(&conf, 0, 0) < 0)
        return -1;
    return __res_msend_rc(count, queries, sizes, answers, answer_sizes, room, &conf);
}
