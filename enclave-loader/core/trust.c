/* Trust stores. signing/_trust.py reads the same grammar and gives the same errors. */
#include "internal.h"

enum { TRUSTED_KEY = 1, REVOKED_KEY, REVOKED_BINARY, MIN_POLICY };
enum { KEY_BASE64_SIZE = 60, KEY_PREFIX_SIZE = 16 };

typedef struct parser {
    const occlum_crypto *crypto;
    occlum_trust_entry *entries;
    size_t count, capacity;
    uint32_t min_revision, min_policy;
    bool versioned;     /* the "occlum-trust 1" line has been read */
    size_t line;        /* the line being read, and the one to blame */
    size_t pem_line;    /* where the open PEM block began, or 0 */
    size_t base64_size; /* of that block so far, of which `base64` keeps the start */
    uint8_t base64[KEY_BASE64_SIZE];
} parser;

/* ---- Text ---- */

static bool is_blank(uint8_t c) { return c == ' ' || c == '\t'; }
static uint8_t lower(uint8_t c) { return c >= 'A' && c <= 'Z' ? (uint8_t)(c + 'a' - 'A') : c; }

static occlum_span skip(occlum_span text, size_t count)
{
    return (occlum_span){text.data + count, text.size - count};
}

static occlum_span trim(occlum_span text)
{
    while (text.size && is_blank(text.data[0]))
        text = skip(text, 1);
    while (text.size && is_blank(text.data[text.size - 1]))
        text.size--;
    return text;
}

/* The length of `word`, which is in lower case, if the text starts with it in any case; or 0. */
static size_t starts(occlum_span text, const char *word)
{
    size_t i = 0;
    for (; word[i]; i++)
        if (i == text.size || lower(text.data[i]) != (uint8_t)word[i])
            return 0;
    return i;
}

static bool is(occlum_span text, const char *word)
{
    return text.size && starts(text, word) == text.size;
}

static bool holds(occlum_span text, const char *word)
{
    for (; text.size; text = skip(text, 1))
        if (starts(text, word))
            return true;
    return false;
}

/* The position of `c` in `alphabet`, or -1. */
static int position(const char *alphabet, uint8_t c)
{
    for (int i = 0; alphabet[i]; i++)
        if ((uint8_t)alphabet[i] == c)
            return i;
    return -1;
}

static int base64_digit(uint8_t c)
{
    return position("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", c);
}

static bool read_hex(occlum_span text, uint8_t value[32])
{
    if (text.size != 64)
        return false;
    for (size_t i = 0; i < 32; i++) {
        int high = position("0123456789abcdef", lower(text.data[2 * i]));
        int low = position("0123456789abcdef", lower(text.data[2 * i + 1]));
        if (high < 0 || low < 0)
            return false;
        value[i] = (uint8_t)(high << 4 | low);
    }
    return true;
}

static bool read_number(occlum_span text, uint32_t *value)
{
    if (text.size < 1 || text.size > 9)
        return false;
    *value = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
        *value = *value * 10 + (uint32_t)(text.data[i] - '0');
    }
    return true;
}

/* ---- Entries ---- */

bool occlum__small_order(const uint8_t point[32])
{
    /* y as four words, lowest first: 0, 1, the two of order 8, p - 1, p and p + 1. */
    static const uint64_t ys[7][4] = {
        {0, 0, 0, 0},
        {1, 0, 0, 0},
        {0xb027b2c28f95e826, 0xf098eff289f4c345, 0x3933c6d305acdfd5, 0x05fc536d880238b1},
        {0x4fd84d3d706a17c7, 0x0f67100d760b3cba, 0xc6cc392cfa53202a, 0x7a03ac9277fdc74e},
        {0xffffffffffffffec, UINT64_MAX, UINT64_MAX, INT64_MAX},
        {0xffffffffffffffed, UINT64_MAX, UINT64_MAX, INT64_MAX},
        {0xffffffffffffffee, UINT64_MAX, UINT64_MAX, INT64_MAX},
    };
    for (size_t i = 0; i < 7; i++)
        if (same_bytes(point, ys[i], 24) && (load64(point + 24) & INT64_MAX) == ys[i][3])
            return true;
    return false;
}

static occlum_status add_entry(parser *p, uint32_t kind, const uint8_t value[32])
{
    if (kind == TRUSTED_KEY && occlum__small_order(value))
        return OCCLUM_ERR_TRUST_WEAK_KEY;
    if (p->count == p->capacity)
        return OCCLUM_ERR_NO_ROOM;
    occlum_trust_entry *entry = &p->entries[p->count++];
    entry->kind = kind;
    copy_bytes(entry->value, value, 32);
    occlum_span part = {entry->value, 32};
    if (p->crypto->hash(p->crypto->context, &part, 1, entry->key_id) != 0)
        return OCCLUM_ERR_CRYPTO;
    return OCCLUM_OK;
}

/* An entry, since occlum_trust cannot grow, and a host that copies one may drop its padding. */
static occlum_status add_min_policy(parser *p)
{
    uint8_t value[32];
    fill_bytes(value, 0, sizeof value);
    store32(value, p->min_policy);
    return add_entry(p, MIN_POLICY, value);
}

/* ---- PEM blocks ---- */

static occlum_status begin_pem(parser *p, occlum_span text)
{
    if (holds(text, "private key"))
        return OCCLUM_ERR_TRUST_PRIVATE_KEY;
    if (holds(text, "rsa"))
        return OCCLUM_ERR_TRUST_RSA_KEY;
    if (!is(text, "-----begin public key-----"))
        return OCCLUM_ERR_TRUST_OTHER_KEY;
    p->pem_line = p->line;
    p->base64_size = 0;
    return OCCLUM_OK;
}

/* DER is canonical, so every Ed25519 key has the same first 12 bytes, and nothing is parsed. */
static occlum_status end_pem(parser *p)
{
    occlum_span text = {p->base64, p->base64_size};
    if (text.size < KEY_BASE64_SIZE)
        return OCCLUM_ERR_TRUST_PEM;
    text.size = KEY_BASE64_SIZE;
    if (!same_bytes(text.data, "MCowBQYDK2VwAyEA", KEY_PREFIX_SIZE)) {
        /* The OID of PKCS #1, after the headers of a key of 2048 bits or more, or of a shorter. */
        bool rsa = holds(text, "bgkqhkig9w0baq") || holds(text, "csqgsib3dqeb");
        return rsa ? OCCLUM_ERR_TRUST_RSA_KEY : OCCLUM_ERR_TRUST_OTHER_KEY;
    }
    if (p->base64_size != KEY_BASE64_SIZE || text.data[KEY_BASE64_SIZE - 1] != '=')
        return OCCLUM_ERR_TRUST_PEM;

    uint8_t key[32];
    uint32_t bits = 0, pending = 0, size = 0;
    for (size_t i = KEY_PREFIX_SIZE; i < KEY_BASE64_SIZE - 1; i++) {
        int digit = base64_digit(text.data[i]);
        if (digit < 0)
            return OCCLUM_ERR_TRUST_PEM;
        bits = bits << 6 | (uint32_t)digit;
        pending += 6;
        if (pending >= 8) {
            pending -= 8;
            key[size++] = (uint8_t)(bits >> pending);
        }
    }
    return add_entry(p, TRUSTED_KEY, key);
}

static occlum_status continue_pem(parser *p, occlum_span text)
{
    if (is(text, "-----end public key-----")) {
        occlum_status status = end_pem(p);
        if (status != OCCLUM_OK)
            p->line = p->pem_line;
        p->pem_line = 0;
        return status;
    }
    for (size_t i = 0; i < text.size; i++, p->base64_size++) {
        if (text.data[i] != '=' && base64_digit(text.data[i]) < 0)
            return OCCLUM_ERR_TRUST_PEM;
        if (p->base64_size < KEY_BASE64_SIZE)
            p->base64[p->base64_size] = text.data[i];
    }
    return OCCLUM_OK;
}

/* ---- Lines ---- */

static occlum_status read_directive(parser *p, occlum_span text)
{
    occlum_span word = {text.data, 0};
    while (word.size < text.size && !is_blank(text.data[word.size]))
        word.size++;
    occlum_span argument = trim(skip(text, word.size));

    if (is(word, "occlum-trust")) {
        p->versioned = true;
        return is(argument, "1") ? OCCLUM_OK : OCCLUM_ERR_TRUST_VERSION;
    }
    if (is(word, "ssh-rsa"))
        return OCCLUM_ERR_TRUST_RSA_KEY;
    if (starts(word, "ssh-"))
        return OCCLUM_ERR_TRUST_OTHER_KEY;
    if (!p->versioned)
        return OCCLUM_ERR_TRUST_HEADER;

    uint32_t *minimum = is(word, "min-revision") ? &p->min_revision
                        : is(word, "min-policy") ? &p->min_policy
                                                 : NULL;
    if (minimum) {
        uint32_t number;
        if (!read_number(argument, &number))
            return OCCLUM_ERR_TRUST_NUMBER;
        if (number > *minimum)
            *minimum = number;
        return OCCLUM_OK;
    }
    uint32_t kind = is(word, "key")              ? TRUSTED_KEY
                    : is(word, "revoked-key")    ? REVOKED_KEY
                    : is(word, "revoked-binary") ? REVOKED_BINARY
                                                 : 0;
    if (!kind)
        return OCCLUM_ERR_TRUST_KEYWORD;
    uint8_t value[32];
    return read_hex(argument, value) ? add_entry(p, kind, value) : OCCLUM_ERR_TRUST_HEX;
}

static occlum_status read_line(parser *p, occlum_span text)
{
    /* Even in a comment, refuse what an editor may show as a line break: it could hide a line. */
    for (size_t i = 0; i < text.size; i++)
        if ((text.data[i] < ' ' && text.data[i] != '\t') || text.data[i] == 0x7f)
            return OCCLUM_ERR_TRUST_ENCODING;
    if (holds(text, "\xc2\x85") || holds(text, "\xe2\x80\xa8") || holds(text, "\xe2\x80\xa9"))
        return OCCLUM_ERR_TRUST_ENCODING;

    text = skip(text, starts(text, "\xef\xbb\xbf")); /* on any line, for files get joined */
    size_t size = 0;
    for (; size < text.size && text.data[size] != '#'; size++)
        if (text.data[size] > 0x7f)
            return OCCLUM_ERR_TRUST_CHARACTER;
    text = trim((occlum_span){text.data, size});

    if (!text.size)
        return OCCLUM_OK;
    if (p->pem_line)
        return continue_pem(p, text);
    return starts(text, "-----begin ") ? begin_pem(p, text) : read_directive(p, text);
}

static occlum_status read_lines(parser *p, const uint8_t *text, size_t size)
{
    if (size > OCCLUM_MAX_TRUST_SIZE)
        return OCCLUM_ERR_TRUST_TOO_LARGE;
    for (size_t at = 0; at < size;) {
        size_t end = at;
        while (end < size && text[end] != '\n' && text[end] != '\r')
            end++;
        p->line++;
        occlum_status status = read_line(p, (occlum_span){text + at, end - at});
        if (status != OCCLUM_OK)
            return status;
        bool crlf = end + 1 < size && text[end] == '\r' && text[end + 1] == '\n';
        at = end + (crlf ? 2 : 1);
    }
    p->line = p->pem_line;
    if (p->pem_line)
        return OCCLUM_ERR_TRUST_PEM;
    return p->versioned || p->count ? OCCLUM_OK : OCCLUM_ERR_TRUST_EMPTY;
}

occlum_status occlum_trust_parse(occlum_trust *trust, const occlum_crypto *crypto,
                                 const void *text, size_t size, occlum_trust_entry *entries,
                                 size_t capacity, size_t *line)
{
    parser p;
    fill_bytes(&p, 0, sizeof p);
    p.crypto = crypto;
    p.entries = entries;
    p.capacity = capacity;

    occlum_status status = read_lines(&p, text, size);
    if (status == OCCLUM_OK && p.min_policy)
        status = add_min_policy(&p);
    trust->entries = entries;
    trust->count = status == OCCLUM_OK ? p.count : 0;
    trust->min_revision = p.min_revision;
    *line = p.line;
    return status;
}

/* ---- Questions ---- */

const uint8_t *occlum__find_key(const occlum_trust *trust, const uint8_t key_id[32])
{
    for (size_t i = 0; i < trust->count; i++) {
        const occlum_trust_entry *entry = &trust->entries[i];
        if (entry->kind == TRUSTED_KEY && same_bytes(entry->key_id, key_id, 32))
            return entry->value;
    }
    return NULL;
}

occlum_status occlum_trust_allows(const occlum_trust *trust, const occlum_approval *approval)
{
    bool revoked_binary = false, old_policy = false;
    for (size_t i = 0; i < trust->count; i++) {
        const occlum_trust_entry *entry = &trust->entries[i];
        /* A key and its ID look alike, so a revocation that names either must work. */
        if (entry->kind == REVOKED_KEY && (same_bytes(entry->value, approval->key_id, 32) ||
                                           same_bytes(entry->key_id, approval->key_id, 32)))
            return OCCLUM_ERR_REVOKED_KEY;
        if (entry->kind == REVOKED_BINARY && same_bytes(entry->value, approval->digest, 32))
            revoked_binary = true;
        if (entry->kind == MIN_POLICY && approval->policy_version < load32(entry->value))
            old_policy = true;
    }
    if (!occlum__find_key(trust, approval->key_id))
        return OCCLUM_ERR_UNKNOWN_KEY;
    if (revoked_binary)
        return OCCLUM_ERR_REVOKED_BINARY;
    if (approval->verifier_revision < trust->min_revision)
        return OCCLUM_ERR_OLD_REVISION;
    return old_policy ? OCCLUM_ERR_OLD_POLICY : OCCLUM_OK;
}
