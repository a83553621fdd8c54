/* These run between vfork and exec too, so they allocate nothing. */
#include "session.h"

#include "occlum_loader.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static uint32_t noted_profile(int file, const Elf64_Phdr *segment)
{
    static const char kind[] = "\1\0\0\0Occlum\0"; /* of any size: the verifier is the judge */
    uint32_t notes[256];
    size_t size = segment->p_filesz < sizeof notes ? segment->p_filesz : sizeof notes;
    ssize_t got = pread(file, notes, size, (off_t)segment->p_offset);
    for (ssize_t i = 0; 4 * (i + 7) <= got; i++)
        if (notes[i] == sizeof "Occlum" && !memcmp(notes + i + 2, kind, sizeof kind))
            return notes[i + 6];
    return 0;
}

static uint32_t read_profile(int file)
{
    Elf64_Ehdr header;
    Elf64_Phdr segments[OCCLUM_MAX_HEADERS];
    if (pread(file, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG "\2", SELFMAG + 1) || header.e_phnum > OCCLUM_MAX_HEADERS)
        return 0;
    ssize_t got = pread(file, segments, header.e_phnum * sizeof *segments, (off_t)header.e_phoff);
    uint32_t profile = 0;
    for (ssize_t i = 0; i < got / (ssize_t)sizeof *segments && !profile; i++) {
        if (segments[i].p_type == PT_INTERP)
            break;
        if (segments[i].p_type == PT_NOTE)
            profile = noted_profile(file, &segments[i]);
    }
    return profile;
}

uint32_t profile_of(const char *path)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0)
        return 0;
    uint32_t profile = read_profile(file);
    close(file);
    return profile;
}

size_t session_split(char *text, char **words, size_t room)
{
    size_t count = 0;
    while (text && count + 1 < room)
        words[count++] = strsep(&text, SESSION_SEPARATOR);
    if (text)
        words[count++] = text;
    return count;
}
