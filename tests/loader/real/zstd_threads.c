/* zstd_threads WORKERS: compresses standard input with zstd's own thread pool. */
#include <stdio.h>
#include <stdlib.h>
#include <zstd.h>

int main(int argc, char **argv)
{
    static char input[16 << 20], output[17 << 20];
    size_t size = fread(input, 1, sizeof input, stdin);
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (argc != 2 || ZSTD_isError(ZSTD_CCtx_setParameter(context, ZSTD_c_nbWorkers, atoi(argv[1]))))
        return 2;
    ZSTD_CCtx_setParameter(context, ZSTD_c_jobSize, 1 << 19);
    size = ZSTD_compress2(context, output, sizeof output, input, size);
    ZSTD_freeCCtx(context);
    return ZSTD_isError(size) || fwrite(output, 1, size, stdout) != size;
}
