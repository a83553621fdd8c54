/* Compresses standard input to standard output with zlib, bzip2 or zstd, and checks that the
   result decompresses to the input. An argument gives the number of rounds. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each returns the size of its output, or 0 on failure. */
#if defined CODEC_ZLIB
#include <zlib.h>

static size_t pack(char *to, size_t room, char *from, size_t size)
{
    uLongf used = room;
    return compress2((Bytef *)to, &used, (Bytef *)from, size, 6) == Z_OK ? used : 0;
}

static size_t unpack(char *to, size_t room, char *from, size_t size)
{
    uLongf used = room;
    return uncompress((Bytef *)to, &used, (Bytef *)from, size) == Z_OK ? used : 0;
}
#elif defined CODEC_BZIP2
#include <bzlib.h>

static size_t pack(char *to, size_t room, char *from, size_t size)
{
    unsigned used = (unsigned)room;
    return BZ2_bzBuffToBuffCompress(to, &used, from, (unsigned)size, 9, 0, 0) == BZ_OK ? used : 0;
}

static size_t unpack(char *to, size_t room, char *from, size_t size)
{
    unsigned used = (unsigned)room;
    return BZ2_bzBuffToBuffDecompress(to, &used, from, (unsigned)size, 0, 0) == BZ_OK ? used : 0;
}
#else
#include <zstd.h>

static size_t pack(char *to, size_t room, char *from, size_t size)
{
    size_t used = ZSTD_compress(to, room, from, size, 7);
    return ZSTD_isError(used) ? 0 : used;
}

static size_t unpack(char *to, size_t room, char *from, size_t size)
{
    size_t used = ZSTD_decompress(to, room, from, size);
    return ZSTD_isError(used) ? 0 : used;
}
#endif

#define LIMIT (16 << 20)

static char input[LIMIT], packed[LIMIT], unpacked[LIMIT];

int main(int argc, char **argv)
{
    size_t size = fread(input, 1, LIMIT, stdin), used = 0;
    for (int rounds = argc > 1 ? atoi(argv[1]) : 1; rounds > 0; rounds--) {
        used = pack(packed, LIMIT, input, size);
        if (!used || unpack(unpacked, LIMIT, packed, used) != size || memcmp(input, unpacked, size))
            return 1;
    }
    return fwrite(packed, 1, used, stdout) != used;
}
