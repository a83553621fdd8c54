#include "keys/key.h"
#include "keys/external.h"
#include "keys/problem.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <termios.h>
#include <unistd.h>

#define LOCKED "occlum-locked-key-1:"
#define ONLY_PASSPHRASE "passphrase:"
#define SPACES " \t\r\n"
#define BASE64 sodium_base64_VARIANT_ORIGINAL

enum { MAX_TEXT = MAX_KEY_TEXT, PASSES = 3, MEMORY = 64 << 20 }; /* Argon2id as RFC 9106 recommends */

/* What follows LOCKED, in base64. */
struct locked {
    uint8_t salt[crypto_pwhash_SALTBYTES], nonce[crypto_secretbox_NONCEBYTES];
    uint8_t box[crypto_secretbox_MACBYTES + KEY_SIZE];
};

static const char *after(const char *prefix, const char *text)
{
    return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

const char *key_variable(const char *source)
{
    return after("env:", source);
}

const char *key_command(const char *source)
{
    return after("cmd:", source);
}

const char *key_file(const char *source)
{
    const char *path = after("file:", source);
    return path ? path : key_command(source) || key_variable(source) || after(ONLY_PASSPHRASE, source) ? NULL : source;
}

/* Returns the length, which is less than MAX_TEXT, or -1. It may be a pipe. */
static long read_text(char text[MAX_TEXT], const char *path, occlum_error *error)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    long length = 0, got = -1;
    while (file >= 0 && (got = read(file, text + length, (size_t)(MAX_TEXT - length))) > 0)
        length += got;
    if (got < 0)
        length = problem(error, "%s: %s", path, strerror(errno));
    if (file >= 0)
        close(file);
    return length < MAX_TEXT ? length : problem(error, "%s: too large for a key or a passphrase", path);
}

/* ---- Passphrases ----------------------------------------------------------------------------- */

/* getpass would take Ctrl-C for a character. Here it ends the line, and acts once echo is back. */
static void prompt(char passphrase[MAX_TEXT], const char *question)
{
    struct termios before = {0};
    const int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    const int in = terminal < 0 ? STDIN_FILENO : terminal, out = terminal < 0 ? STDERR_FILENO : terminal;
    long length = tcgetattr(in, &before);
    struct termios quiet = before;
    quiet.c_lflag = (quiet.c_lflag | ICANON) & ~(tcflag_t)(ECHO | ECHONL | ISIG);
    quiet.c_cc[VEOL] = quiet.c_cc[VINTR];
    if (!length && !tcsetattr(in, TCSAFLUSH, &quiet)) {
        dprintf(out, "%s", question);
        length = read(in, passphrase, MAX_TEXT - 1);
        tcsetattr(in, TCSAFLUSH, &before);
        dprintf(out, "\n");
    }
    if (terminal >= 0)
        close(terminal);
    const bool interrupted = length > 0 && (cc_t)passphrase[length - 1] == before.c_cc[VINTR];
    passphrase[length > 0 && !interrupted ? length : 0] = 0;
    passphrase[strcspn(passphrase, "\n")] = 0;
    if (interrupted)
        raise(SIGINT);
}

static int ask(char passphrase[MAX_TEXT], const char *name, bool confirm, occlum_error *error)
{
    char again[MAX_TEXT];
    occlum_error question = {0};
    problem(&question, "Passphrase for %s: ", name);
    prompt(passphrase, question.message);
    if (!confirm || !*passphrase)
        return 0;
    prompt(again, "Again: ");
    bool differ = strcmp(passphrase, again);
    sodium_memzero(again, sizeof again);
    return differ ? problem(error, "the passphrases differ") : 0;
}

/* `passphrase` starts as zeros. */
static int get_passphrase(char passphrase[MAX_TEXT], const char *name, enum purpose purpose,
                          occlum_error *error)
{
    bool is_new = purpose == TO_REPLACE && (getenv(NEW_PASSPHRASE) || getenv(NEW_PASSPHRASE_FILE));
    const char *value = getenv(is_new ? NEW_PASSPHRASE : PASSPHRASE);
    const char *path = getenv(is_new ? NEW_PASSPHRASE_FILE : PASSPHRASE_FILE);
    if (value && *value) {
        if (snprintf(passphrase, MAX_TEXT, "%s", value) >= MAX_TEXT)
            return problem(error, "the passphrase is too long");
    } else if (path && *path) {
        if (read_text(passphrase, path, error) < 0)
            return -1;
        passphrase[strcspn(passphrase, "\r\n")] = 0;
        const char *unmarked = after("\xef\xbb\xbf", passphrase);
        if (unmarked)
            memmove(passphrase, unmarked, strlen(unmarked) + 1);
    } else if (!isatty(STDIN_FILENO)) {
        return problem(error, "%s needs a passphrase: set %s or %s", name,
                       PASSPHRASE, PASSPHRASE_FILE);
    } else if (ask(passphrase, name, purpose != TO_OPEN, error)) {
        return -1;
    }
    return *passphrase ? 0 : problem(error, "%s: the passphrase is empty", name);
}

/* Moves the key into the box, or out of it. */
static int use_passphrase(struct locked *locked, uint8_t key[KEY_SIZE], bool lock, const char *name,
                          enum purpose purpose, occlum_error *error)
{
    char passphrase[MAX_TEXT] = "";
    uint8_t outer[crypto_secretbox_KEYBYTES];
    int result = get_passphrase(passphrase, name, purpose, error);
    if (!result && crypto_pwhash(outer, sizeof outer, passphrase, strlen(passphrase), locked->salt,
                                 PASSES, MEMORY, crypto_pwhash_ALG_ARGON2ID13))
        result = problem(error, "%s: a passphrase takes 64 MiB of memory, and there is none", name);
    if (!result && lock)
        crypto_secretbox_easy(locked->box, key, KEY_SIZE, locked->nonce, outer);
    else if (!result && crypto_secretbox_open_easy(key, locked->box, sizeof locked->box,
                                                   locked->nonce, outer))
        result = problem(error, "%s: wrong passphrase, or the key is damaged", name);
    sodium_memzero(passphrase, sizeof passphrase);
    sodium_memzero(outer, sizeof outer);
    return result;
}

/* ---- Keys ------------------------------------------------------------------------------------ */

static bool from_base64(void *to, size_t size, const char *text, size_t length)
{
    size_t got;
    return !sodium_base642bin(to, size, text, length, SPACES, &got, NULL, BASE64) && got == size;
}

static bool from_digits(uint8_t key[KEY_SIZE], const char *text, size_t length)
{
    size_t got;
    return (!sodium_hex2bin(key, KEY_SIZE, text, length, SPACES, &got, NULL) && got == KEY_SIZE) ||
           from_base64(key, KEY_SIZE, text, length);
}

/* 32 bytes of text are a password, or half of a key in hex: far fewer than 256 bits. */
static bool is_raw(const char *text, size_t length)
{
    bool binary = false;
    for (size_t i = 0; i < length; i++)
        binary |= (text[i] < ' ' || text[i] > '~') && text[i] != '\n' && text[i] != '\r';
    return binary && length == KEY_SIZE;
}

static int parse(uint8_t key[KEY_SIZE], const char *text, size_t length, const char *name,
                 enum purpose purpose, occlum_error *error)
{
    struct locked locked;
    const char *rest = after(LOCKED, text + strspn(text, SPACES));
    if (rest && from_base64(&locked, sizeof locked, rest, strlen(rest)))
        return use_passphrase(&locked, key, false, name, purpose == TO_REPLACE ? purpose : TO_OPEN, error);
    if (rest)
        return problem(error, "%s: the key is damaged", name);
    if (is_raw(text, length))
        return memcpy(key, text, KEY_SIZE), 0;
    if (from_digits(key, text, length))
        return 0;
    return problem(error, "%s: %s: make one with 'occlum-fs keygen'", name,
                   strstr(text, "-----BEGIN") ? "this is a key for signing, and not for an image"
                                              : "not an image's key, which is 32 bytes, raw or in "
                                                "hex or base64");
}

bool key_is_literal(const char *text)
{
    uint8_t key[KEY_SIZE];
    return text && (after(LOCKED, text) || from_digits(key, text, strlen(text)));
}

static int load_passphrase(struct key *key, const char *rest, enum purpose purpose, occlum_error *error)
{
    if (*rest)
        return problem(error, "nothing may follow " ONLY_PASSPHRASE " since all can see a command "
                              "line: set " PASSPHRASE " or " PASSPHRASE_FILE);
    int result = get_passphrase(key->bytes, purpose == TO_REPLACE ? "the new key" : "the image", purpose, error);
    key->is_passphrase = true;
    key->size = strlen(key->bytes);
    return result;
}

int key_load(struct key *key, const char *source, enum purpose purpose, occlum_error *error)
{
    char text[MAX_TEXT] = "";
    const char *path = key_file(source), *variable = key_variable(source), *name = path;
    long length;
    if (sodium_init() < 0)
        return problem(error, "libsodium cannot start");
    if (key_is_literal(source) || key_is_literal(variable))
        return problem(error, "expected a path or env:NAME, but was given the key itself");
    *key = (struct key){.size = KEY_SIZE};
    if (after(ONLY_PASSPHRASE, source))
        return load_passphrase(key, after(ONLY_PASSPHRASE, source), purpose, error);
    if (path) {
        length = read_text(text, path, error);
    } else if (variable) {
        const char *value = getenv(variable);
        snprintf(text, sizeof text, "%s", value ? value : "");
        length = *text ? (long)strlen(text)
                       : problem(error, "%s: the variable is not set, or is empty", source);
        name = source;
    } else {
        const struct external command = {"key", key_command(source), NULL, "", false};
        length = external_run(&command, text, sizeof text, error);
        name = "the key command's output";
    }
    int result = length < 0 ? -1 : parse((uint8_t *)key->bytes, text, (size_t)length, name, purpose, error);
    sodium_memzero(text, sizeof text);
    return result;
}

int key_generate(char text[KEY_TEXT], const char *name, bool encrypt, occlum_error *error)
{
    uint8_t key[KEY_SIZE];
    struct locked locked;
    if (sodium_init() < 0)
        return problem(error, "libsodium cannot start");
    randombytes_buf(key, sizeof key);
    randombytes_buf(&locked, sizeof locked);
    int result = encrypt ? use_passphrase(&locked, key, true, name, TO_CREATE, error) : 0;
    if (encrypt)
        sodium_bin2base64(stpcpy(text, LOCKED), KEY_TEXT - sizeof LOCKED, (uint8_t *)&locked,
                          sizeof locked, BASE64);
    else
        sodium_bin2hex(text, KEY_TEXT, key, sizeof key);
    strcat(text, "\n");
    sodium_memzero(key, sizeof key);
    return result;
}

void forget_variable(const char *name)
{
    char *value = name ? getenv(name) : NULL;
    if (!value)
        return;
    sodium_memzero(value, strlen(value));
    unsetenv(name);
}

/* Linux ignores a limit of 0 when it pipes a core to a program, but not one of 1. */
void forbid_core_files(void)
{
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1}))
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}
