/*
 * Gives the runtime's signature check a signature that the file itself lacks.
 *
 * The link sends the runtime's call of the check here. Whatever is found or fetched, only the real
 * check can approve: the session's folder and its socket need no trust.
 */
#include "session.h"

#include "occlum_loader.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { BLOCK_SIZE = 176, NAME_SIZE = 32, SAMPLE = 64 << 10 };

typedef occlum_status check(occlum_image *image, const occlum_crypto *crypto,
                            const occlum_trust *trust, const void *file, size_t size,
                            uint32_t policies);
check __real_occlum_check_policies, __wrap_occlum_check_policies;

static int session;
static const char *_Atomic first_name;
static _Atomic bool denied;

void signatures_open(const char *folder, const char *first)
{
    first_name = first;
    int opened = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    session = fcntl(opened, F_DUPFD_CLOEXEC, 3); /* never in the place of a closed stream */
    close(opened);
}

bool signatures_denied(void)
{
    return denied;
}

/* Only a guess at which signature fits, so it need not read the whole file. */
static void name_for(char name[NAME_SIZE + 1], const uint8_t *file, uint64_t size)
{
    uint8_t hash[NAME_SIZE / 2];
    const uint64_t key[2] = {size};
    crypto_generichash(hash, sizeof hash, file, size < SAMPLE ? size : SAMPLE,
                       (const uint8_t *)key, sizeof key);
    sodium_bin2hex(name, NAME_SIZE + 1, hash, sizeof hash);
}

static bool recall(uint8_t *block, const char *name)
{
    int file = openat(session, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0)
        return false;
    bool whole = read(file, block, BLOCK_SIZE) == BLOCK_SIZE;
    close(file);
    return whole;
}

static bool send_all(int to, const void *bytes, size_t size)
{
    for (size_t at = 0; at < size;) {
        ssize_t sent = send(to, (const char *)bytes + at, size - at, MSG_NOSIGNAL);
        if (sent < 0)
            return false;
        at += (size_t)sent;
    }
    return true;
}

/* The answer is '+' and a signature, or '-' and a report. */
static bool hear(int server, uint8_t *block)
{
    char text[4096] = "";
    if (recv(server, text, 1, 0) == 1 && text[0] == '+')
        return recv(server, block, BLOCK_SIZE, MSG_WAITALL) == BLOCK_SIZE;
    if (text[0] != '-')
        dprintf(STDERR_FILENO, "occlum-run: error: the verifier did not answer\n");
    for (ssize_t got; (got = recv(server, text, sizeof text, 0)) > 0;)
        dprintf(STDERR_FILENO, "%.*s", (int)got, text);
    return false;
}

/* The question is the signature's name, the program's, a zero byte, and the file. */
static bool ask(uint8_t *block, const char *name, const char *program, const void *file,
                size_t size)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/verifier", session);
    int server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (!connect(server, (struct sockaddr *)&address, sizeof address) &&
        send_all(server, name, NAME_SIZE) && send_all(server, program, strlen(program) + 1))
        send_all(server, file, size);
    shutdown(server, SHUT_WR);
    bool approved = hear(server, block);
    close(server);
    denied = !approved;
    return approved;
}

occlum_status __wrap_occlum_check_policies(occlum_image *image, const occlum_crypto *crypto,
                                           const occlum_trust *trust, const void *file, size_t size,
                                           uint32_t policies)
{
    const char *program = atomic_exchange(&first_name, "the program or module to be loaded");
    occlum_status own = __real_occlum_check_policies(image, crypto, trust, file, size, policies);
    bool lacks = own == OCCLUM_ERR_UNSIGNED || own == OCCLUM_ERR_UNKNOWN_KEY;
    uint8_t *copy = lacks ? malloc(size + BLOCK_SIZE) : NULL;
    if (!copy)
        return own;
    char name[NAME_SIZE + 1];
    name_for(name, memcpy(copy, file, size), size);

    occlum_status status = own;
    for (int fresh = 0; fresh < 2 && status != OCCLUM_OK; fresh++)
        if (fresh ? ask(copy + size, name, program, copy, size) : recall(copy + size, name))
            status = __real_occlum_check_policies(image, crypto, trust, copy, size + BLOCK_SIZE,
                                                  policies);

    /* What was checked lies before the signature, and so is the same in the runtime's own bytes. */
    for (size_t i = 0; status == OCCLUM_OK && i < image->header_count; i++)
        if (image->contents[i])
            image->contents[i] = (const uint8_t *)file + (image->contents[i] - copy);
    free(copy);
    return status == OCCLUM_OK ? status : own;
}
