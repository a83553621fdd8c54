/*
 * vault-server heap|vault
 *
 * Checks guesses at a key, and has the worst of bugs: a client can read and write any address. The
 * first 16 bytes of its input are the key, which it keeps on the heap or in the vault. Then it
 * answers each of these lines with one:
 *
 *   check HEX          "yes" if that is the key, or "no"
 *   where              the key's address, and that of the pointer to it
 *   peek ADDRESS       the 16 bytes there, in hex
 *   poke ADDRESS HEX   stores 16 bytes there
 *   send ADDRESS       as peek, but by write(2)
 *   take ADDRESS HEX   as poke, but by read(2)
 */
#include <errno.h>
#include <occlum.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { KEY = 16, PAGE = 4096 };

/* Read-only once it is set. A client who could move the pointer could guess one byte at a time. */
static struct {
    _Alignas(PAGE) uint64_t *key;
    int in_vault;
} secret;

static sigjmp_buf next_request;
static int relay[2];

__attribute__((noinline)) static int load_key(int in_vault)
{
    unsigned char key[KEY];
    secret.in_vault = in_vault;
    secret.key = in_vault ? sa_alloc(KEY, 0, NULL) : malloc(KEY);
    if (!secret.key || read(0, key, KEY) != KEY) /* not by stdio, whose buffer would keep a copy */
        return -1;
    if (in_vault)
        sa_write(secret.key, key, KEY);
    else
        memcpy(secret.key, key, KEY);
    explicit_bzero(key, KEY);
    return mprotect(&secret, sizeof secret, PROT_READ);
}

/* It leaves no part of the key in a register, where a signal's frame would show it. */
__attribute__((noinline, zero_call_used_regs("all-gpr"))) static int is_key(const uint64_t *guess)
{
    uint64_t difference = 0;
    for (int i = 0; i < KEY / 8; i++)
        difference |= guess[i] ^ (secret.in_vault ? sa_load64(secret.key + i) : secret.key[i]);
    return difference == 0;
}

static void on_fault(int signal)
{
    siglongjmp(next_request, signal);
}

static void parse_hex(uint64_t *words, const char *text)
{
    /* cppcheck-suppress invalidScanfArgType_int */
    for (int i = 0; i < KEY && sscanf(text + 2 * i, "%2hhx", (unsigned char *)words + i) == 1; i++) {
    }
}

static void print_hex(const uint64_t *words)
{
    for (int i = 0; i < KEY; i++)
        printf("%02x", ((const unsigned char *)words)[i]);
    puts("");
}

/* Copies by way of a pipe, so that system calls touch both ends. */
static int relayed(void *to, const void *from)
{
    char unread[KEY];
    if (write(relay[1], from, KEY) != KEY)
        return 0;
    if (read(relay[0], to, KEY) == KEY)
        return 1;
    const int error = errno;
    read(relay[0], unread, KEY);
    errno = error;
    return 0;
}

static void serve(const char *line)
{
    char hex[2 * KEY + 1] = "";
    uint64_t bytes[KEY / 8] = {0};
    void *address;
    if (sscanf(line, "check %32s", hex) == 1 || sscanf(line, "%*s %*s %32s", hex) == 1)
        parse_hex(bytes, hex);

    if (!strncmp(line, "check ", 6)) {
        puts(is_key(bytes) ? "yes" : "no");
    } else if (!strncmp(line, "where", 5)) {
        printf("%p %p\n", (void *)secret.key, (void *)&secret.key);
    } else if (sscanf(line, "peek %p", &address) == 1) {
        print_hex(memcpy(bytes, address, KEY));
    } else if (sscanf(line, "poke %p", &address) == 1) {
        memcpy(address, bytes, KEY);
        puts("done");
    } else if (sscanf(line, "send %p", &address) == 1) {
        if (relayed(bytes, address))
            print_hex(bytes);
        else
            puts(strerror(errno));
    } else if (sscanf(line, "take %p", &address) == 1) {
        puts(relayed(address, bytes) ? "done" : strerror(errno));
    } else {
        puts("unknown request");
    }
}

int main(int argc, char **argv)
{
    static char line[128];
    if (argc != 2 || (strcmp(argv[1], "heap") && strcmp(argv[1], "vault"))) {
        fputs("usage: vault-server heap|vault\n", stderr);
        return 2;
    }
    if (load_key(!strcmp(argv[1], "vault")) || pipe(relay)) {
        fputs("vault-server: cannot load a key of 16 bytes\n", stderr);
        return 1;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGSEGV, on_fault); /* it even survives a bad address, so a client can search */
    if (sigsetjmp(next_request, 1))
        puts("fault");
    while (fgets(line, sizeof line, stdin))
        serve(line);
    return 0;
}
