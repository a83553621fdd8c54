/* Runs each of OpenSSL's algorithms that has assembly, at sizes that reach its wide loops and its
   tails, and prints a sum of every output. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/aes.h>
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <openssl/obj_mac.h>
#include <openssl/provider.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define NEED(done) ((done) ? (void)0 : (printf("failed: %s\n", #done), exit(1)))

static const int sizes[] = {16, 48, 112, 128, 272, 528, 1024, 4112, 8192};
static unsigned char input[8200], output[8400];
static unsigned long sum;

static void add(size_t size)
{
    for (size_t i = 0; i < size; i++)
        sum = sum * 33 + output[i];
}

static void cipher(const char *name)
{
    EVP_CIPHER *kind = EVP_CIPHER_fetch(NULL, name, NULL);
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    for (size_t i = 0; i < 2 * COUNT(sizes) && kind; i++) {
        int size, encrypts = i % 2;
        NEED(EVP_CipherInit_ex2(context, kind, input + 1, input + 99, encrypts, NULL));
        EVP_CIPHER_CTX_set_padding(context, 0);
        NEED(EVP_CipherUpdate(context, output, &size, input + i % 3, sizes[i / 2]));
        add(size);
        if (encrypts && strstr(name, "GCM")) {
            NEED(EVP_CipherFinal_ex(context, output, &size));
            NEED(EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, 16, output));
            add(16);
        }
    }
    NEED(kind || strstr(name, "HMAC")); /* which needs AES-NI */
    printf("%s %lx\n", name, sum);
}

static void digest(const char *name)
{
    size_t size;
    for (size_t i = 0; i < COUNT(sizes); i++, add(size))
        if (strcmp(name, "POLY1305"))
            NEED(EVP_Q_digest(NULL, name, NULL, input + i, sizes[i], output, &size));
        else
            NEED(EVP_Q_mac(NULL, name, NULL, NULL, NULL, input, 32, input, sizes[i], output, 16, &size));
    printf("%s %lx\n", name, sum);
}

/* Nothing else reaches the version with large tables, on a CPU that has SSSE3. */
static void old_aes(void)
{
    AES_KEY key;
    for (int encrypts = 0; encrypts < 2; encrypts++) {
        unsigned char chain[16] = {1};
        (encrypts ? AES_set_encrypt_key : AES_set_decrypt_key)(input, 192, &key);
        AES_cbc_encrypt(input, output, 1024, &key, chain, encrypts);
        AES_cbc_encrypt(output, output, 48, &key, chain, encrypts);
        add(1024);
    }
    printf("AES %lx\n", sum);
}

static void powers(BN_CTX *context)
{
    static const int lengths[] = {24, 64, 96, 128, 256, 520};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        BIGNUM *base = BN_bin2bn(input + 700, lengths[i] - 1, NULL), *result = BN_new();
        BIGNUM *modulus = BN_bin2bn(input, lengths[i], NULL);
        BIGNUM *exponent = BN_bin2bn(input + 1500, lengths[i] > 128 ? 48 : lengths[i], NULL);
        NEED(BN_set_bit(modulus, 0) && BN_set_bit(modulus, 8 * lengths[i] - 1));
        NEED(BN_mod_exp_mont_consttime(result, base, exponent, modulus, context, NULL));
        NEED(BN_mod_exp_mont(base, result, exponent, modulus, context, NULL));
        NEED(BN_GF2m_mod_mul(result, base, exponent, BN_bin2bn((unsigned char *)"\1\33", 2, NULL), context));
        add(BN_bn2bin(base, output));
        add(BN_bn2bin(result, output));
    }
    printf("powers %lx\n", sum);
}

static void curves(BN_CTX *context)
{
    EC_GROUP *group = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1);
    EC_POINT *point = EC_POINT_new(group);
    BIGNUM *factor = BN_bin2bn(input, 31, NULL);
    NEED(EC_POINT_mul(group, point, factor, NULL, NULL, context));
    NEED(EC_POINT_mul(group, point, factor, point, factor, context));
    add(EC_POINT_point2oct(group, point, POINT_CONVERSION_UNCOMPRESSED, output, 65, context));

    size_t size = 32;
    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, input, 32);
    EVP_PKEY_CTX *exchange = EVP_PKEY_CTX_new(key, NULL);
    NEED(EVP_PKEY_derive_init(exchange) > 0 && EVP_PKEY_derive_set_peer(exchange, key) > 0);
    NEED(EVP_PKEY_derive(exchange, output, &size) > 0);
    add(size);
    printf("curves %lx\n", sum);
}

int main(void)
{
    static const char *const ciphers[] = {
        "AES-128-ECB", "AES-192-CBC", "AES-256-CTR", "AES-128-XTS", "AES-128-GCM",
        "AES-256-GCM", "AES-128-OCB", "AES-128-CBC-HMAC-SHA1", "AES-256-CBC-HMAC-SHA256",
        "CAMELLIA-256-CBC", "ChaCha20", "RC4", "RC4-HMAC-MD5",
    };
    static const char *const digests[] = {
        "MD5", "SHA1", "SHA256", "SHA512", "SHA3-256", "WHIRLPOOL", "POLY1305",
    };
    for (unsigned i = 0, x = 1; i < sizeof input; i++)
        input[i] = (x = x * 1103515245 + 12345) >> 16;
    NEED(OSSL_PROVIDER_load(NULL, "legacy") && OSSL_PROVIDER_load(NULL, "default"));
    for (size_t i = 0; i < COUNT(ciphers); i++)
        cipher(ciphers[i]);
    for (size_t i = 0; i < COUNT(digests); i++)
        digest(digests[i]);
    old_aes();
    powers(BN_CTX_new());
    curves(BN_CTX_new());
}
