/* Prints $WORD and the file named, then exits with the number given, or aborts if that is -1. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    if (getenv("WORD"))
        puts(getenv("WORD"));
    FILE *file = argc > 2 ? fopen(argv[2], "r") : NULL;
    for (int c; file && (c = getc(file)) != EOF;)
        putchar(c);
    int status = argc > 1 ? atoi(argv[1]) : 0;
    if (status < 0)
        abort();
    return argc > 2 && !file ? 99 : status;
}
