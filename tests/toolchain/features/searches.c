/* strlen, strchr and memchr at every alignment and small size, beside pages that cannot be read. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static unsigned long digest;

static void note(const char *found, const char *start)
{
    digest = digest * 31 + (found ? found - start : -1);
}

__attribute__((noipa)) static void search(char *text, size_t length, int wanted)
{
    note(text + strlen(text), text);
    note(text + strnlen(text, length / 2), text);
    note(strchr(text, wanted), text);
    note(strchrnul(text, wanted), text);
    note(memchr(text, wanted, length + 1), text);
    note(memchr(text, wanted, length / 2), text);
    note(memchr(text + length + 1, wanted, 0), text);
    note(memchr(text, 0, SIZE_MAX - length % 2), text);
}

int main(void)
{
    char *page = (char *)mmap(0, 3 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 4096;
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
    for (size_t length = 0; length < 70; length++)
        for (int gap = 0; gap < 36; gap++) {
            char *text = gap % 2 ? page + gap / 2 : page + 4095 - length - gap / 2;
            memset(page, gap % 3 ? 0xe9 : 0, 4096); /* what lies around it must not count */
            for (size_t i = 0; i < length; i++)
                text[i] = (char)(0xc0 + i % 60);
            text[length] = 0;
            for (int wanted = 0xbf; wanted < 0x101; wanted += 5)
                search(text, length, wanted);
            search(text, length, (char)0xe9);
        }
    printf("%lx\n", digest);
    return 0;
}
