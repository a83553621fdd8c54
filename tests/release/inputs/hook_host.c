/* hook_host STORE FILE: calls all of occlum_loader.h, and prints what it gets. */
#include <inttypes.h>
#include <occlum_loader.h>
#include <stdio.h>

enum { ROOM = 1 << 20, ID = 0x11223344 };

static uint8_t text[ROOM], file[ROOM], memory[ROOM], gate[OCCLUM_PAGE_SIZE];
static occlum_trust_entry entries[OCCLUM_TRUST_CAPACITY(ROOM)];
static occlum_crypto crypto;

static size_t slurp(const char *path, uint8_t *to)
{
    FILE *stream = fopen(path, "rb");
    return stream ? fread(to, 1, ROOM, stream) : 0;
}

static void show(const char *name, const void *data, size_t size)
{
    uint8_t digest[32] = {0};
    crypto.hash(crypto.context, &(occlum_span){data, size}, 1, digest);
    printf("%s ", name);
    for (int i = 0; i < 32; i++)
        printf("%02x", digest[i]);
    putchar('\n');
}

int main(int argc, char **argv)
{
    occlum_trust trust;
    occlum_image image;
    size_t line = 0;
    if (argc != 3 || occlum_sodium_crypto(&crypto))
        return 100;
    occlum_status status = occlum_trust_parse(&trust, &crypto, text, slurp(argv[1], text), entries,
                                              OCCLUM_TRUST_CAPACITY(ROOM), &line);
    if (status || (status = occlum_check(&image, &crypto, &trust, file, slurp(argv[2], file)))) {
        printf("line %zu\n", line);
        fprintf(stderr, "%s\n", occlum_status_message(status));
        return status;
    }
    printf("%" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 "\n", image.entry, image.code_used,
           image.data_size, image.data_initialized);
    printf("%d ", occlum_trust_allows(&trust, &image.approval));
    printf("%d %d ", occlum_label_id_usable(ID) != 0, occlum_label_id_usable(0x0f000000) != 0);
    printf("%d ", occlum_place_code(&image, ID, memory, 1));
    printf("%d ", occlum_place_code(&image, ID, memory + image.code_address, image.code_size));
    printf("%d ", occlum_place_data(&image, memory + image.data_address, image.data_initialized));
    printf("%d\n", occlum_place_gate(ID, "\x90", 1, gate));
    show("approval", &image.approval, sizeof image.approval);
    show("headers", image.headers, image.header_count * sizeof *image.headers);
    show("memory", memory, ROOM);
    show("gate", gate, sizeof gate);
    return 0;
}
