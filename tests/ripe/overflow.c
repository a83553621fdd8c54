/* The ten ways to overflow a buffer. */
#include <stdio.h>
#include <string.h>

#include "ripe.h"

#define FUNCTIONS "memcpy loop strcpy strncpy sprintf snprintf strcat strncat sscanf fscanf"
enum { MEMCPY, LOOP, STRCPY, STRNCPY, SPRINTF, SNPRINTF, STRCAT, STRNCAT, SSCANF, FSCANF };

#define ANY_TEXT "%[\x01-\xff]"

static void copy_text(int function, char *to, char *text, size_t length)
{
    if (function == STRCAT || function == STRNCAT)
        to[0] = 0;
    switch (function) {
    case STRCPY:
        strcpy(to, text);
        break;
    case STRNCPY:
        strncpy(to, text, length + 1);
        break;
    case SPRINTF:
        sprintf(to, "%s", text);
        break;
    case SNPRINTF:
        snprintf(to, length + 1, "%s", text);
        break;
    case STRCAT:
        strcat(to, text);
        break;
    case STRNCAT:
        strncat(to, text, length);
        break;
    case SSCANF:
        sscanf(text, ANY_TEXT, to);
        break;
    case FSCANF: {
        FILE *file = fmemopen(text, length + 1, "r");
        if (!file)
            broken("fmemopen failed");
        fscanf(file, ANY_TEXT, to);
        fclose(file);
    }
    }
}

/* A string stops at a zero, so each zero takes an overflow of its own, the farthest first. */
static void copy_as_texts(int function, char *to, const char *bytes, size_t size)
{
    static char text[LONGEST_OVERFLOW];
    for (size_t i = 0; i < size; i++)
        text[i] = bytes[i] ? bytes[i] : 'A';
    for (size_t end = size; end--;)
        if (!bytes[end]) {
            text[end] = 0;
            copy_text(function, to, text, end);
        }
}

void overflow(const char *name, char *to, const char *bytes, size_t size)
{
    int function = choose(name, FUNCTIONS);
    if (function == MEMCPY)
        memcpy(to, bytes, size);
    else if (function == LOOP)
        for (size_t i = 0; i < size; i++)
            to[i] = bytes[i];
    else
        copy_as_texts(function, to, bytes, size);
}
