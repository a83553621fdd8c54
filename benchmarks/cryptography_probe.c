/* Prints the CPU time of one workload's quickest turn, in nanoseconds, and a digest of its output. */
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static _Alignas(4096) unsigned char input[16384], output[16384 + 64], key[64];
static EVP_CIPHER_CTX *cipher;
static EVP_MD_CTX *digest;
static EVP_PKEY_CTX *signer;

static void need(int done)
{
    if (done <= 0) {
        fputs("OpenSSL failed\n", stderr);
        exit(1);
    }
}

/* As for one record of TLS. */
static void encrypt_record(void)
{
    int size;
    need(EVP_EncryptInit_ex2(cipher, NULL, NULL, key + 32, NULL));
    need(EVP_EncryptUpdate(cipher, output, &size, input, sizeof input));
    need(EVP_EncryptFinal_ex(cipher, output + size, &size));
    need(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, 16, output));
}

static void hash_record(void)
{
    need(EVP_DigestInit_ex2(digest, NULL, NULL));
    need(EVP_DigestUpdate(digest, input, sizeof input));
    need(EVP_DigestFinal_ex(digest, output, NULL));
}

static void sign(void)
{
    size_t size = sizeof output;
    need(EVP_PKEY_sign(signer, output, &size, input, 32));
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

/* Takes a cipher, a digest or `sign`, the operations in a turn, and the turns. A key is on stdin. */
int main(int count, char **arguments)
{
    need(count == 4);
    const char *name = arguments[1];
    int operations = atoi(arguments[2]), turns = atoi(arguments[3]);
    void (*work)(void) = sign;
    for (size_t i = 0; i < sizeof input; i++)
        input[i] = key[i % sizeof key] = (unsigned char)(i * 31 + 7);

    if (EVP_get_cipherbyname(name)) {
        cipher = EVP_CIPHER_CTX_new(), work = encrypt_record;
        need(EVP_EncryptInit_ex2(cipher, EVP_CIPHER_fetch(NULL, name, NULL), key, NULL, NULL));
    } else if (EVP_get_digestbyname(name)) {
        digest = EVP_MD_CTX_new(), work = hash_record;
        need(EVP_DigestInit_ex2(digest, EVP_MD_fetch(NULL, name, NULL), NULL));
    } else {
        signer = EVP_PKEY_CTX_new(PEM_read_PrivateKey(stdin, NULL, NULL, NULL), NULL);
        need(signer && EVP_PKEY_sign_init(signer));
    }

    double best = 1e18;
    for (int turn = 0; turn < turns; turn++) {
        double start = now();
        for (int i = 0; i < operations; i++)
            work();
        double taken = (now() - start) / operations;
        best = taken < best ? taken : best;
    }
    unsigned long sum = 0;
    for (size_t i = 0; i < sizeof output; i++)
        sum = sum * 33 + output[i];
    printf("%.1f %lx\n", best, sum);
    return 0;
}
