/*
 * A host with no C library. It reads a trust store and a program from standard input, each after
 * its 32-bit size, writes the placed code and data, and exits with the core's status.
 *
 * There is no cryptography to link here, so its hash is a checksum that test_freestanding.py also
 * computes, and a valid "signature" is a copy of the start of the message.
 */
#include "occlum_loader.h"

enum { SYS_READ = 0, SYS_WRITE = 1, SYS_EXIT = 60, CAPACITY = 1 << 16 };

static uint8_t text[CAPACITY], file[CAPACITY], code[CAPACITY], data[CAPACITY];
static occlum_trust_entry entries[OCCLUM_TRUST_CAPACITY(CAPACITY)];

static long kernel(long number, long a, const void *b, size_t c)
{
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
}

static int hash(void *context, const occlum_span *parts, size_t count, uint8_t digest[32])
{
    (void)context;
    uint64_t sum = 0;
    for (size_t part = 0; part < count; part++)
        for (size_t i = 0; i < parts[part].size; i++)
            sum = sum * 131 + parts[part].data[i];
    for (size_t i = 0; i < 32; i++)
        digest[i] = (uint8_t)(sum >> i % 8 * 8);
    return 0;
}

static int verify(void *context, const uint8_t signature[64], const uint8_t *message, size_t size,
                  const uint8_t public_key[32])
{
    (void)context, (void)size, (void)public_key;
    for (size_t i = 0; i < 64; i++)
        if (signature[i] != message[i])
            return -1;
    return 0;
}

static size_t read_input(uint8_t *buffer)
{
    uint32_t size = 0;
    kernel(SYS_READ, 0, &size, sizeof size);
    return (size_t)kernel(SYS_READ, 0, buffer, size % CAPACITY);
}

static occlum_status load(void)
{
    occlum_crypto crypto = {hash, verify, NULL};
    occlum_trust trust;
    occlum_image image;
    size_t line, text_size = read_input(text), file_size = read_input(file);

    occlum_status status = occlum_trust_parse(&trust, &crypto, text, text_size, entries,
                                              OCCLUM_TRUST_CAPACITY(CAPACITY), &line);
    if (status == OCCLUM_OK)
        status = occlum_check(&image, &crypto, &trust, file, file_size);
    if (status == OCCLUM_OK)
        status = occlum_place_code(&image, 0x11223344, code, sizeof code);
    if (status == OCCLUM_OK)
        status = occlum_place_data(&image, data, sizeof data);
    if (status == OCCLUM_OK) {
        kernel(SYS_WRITE, 1, code, image.code_used);
        kernel(SYS_WRITE, 1, data, image.data_initialized);
    }
    return status;
}

__attribute__((force_align_arg_pointer)) void _start(void) { kernel(SYS_EXIT, load(), NULL, 0); }
