/* Read-only files whose text the runtime writes: at the first read, and at each from the start. */
#ifndef FILE_TEXT_H
#define FILE_TEXT_H

#include "file/file.h"

/* All zeros but for the quota is an empty one. Once `error` is set, nothing more is added. */
struct text {
    struct quota *quota; /* pays for all but the first page; NULL for a text that is short-lived */
    char *bytes;
    size_t size, capacity;
    int error;
};

__attribute__((format(printf, 2, 3))) void text_add(struct text *text, const char *format, ...);

/* Adds `size` bytes for the caller to fill in, or gives NULL. */
char *text_extend(struct text *text, size_t size);
void text_clear(struct text *text);

typedef void text_writer(struct text *text, const void *subject);

/* Notes in the subject who is reading, and tells whether another read last. */
typedef bool text_reader_test(void *subject);

/*
 * It keeps a copy of the subject's `size` bytes, or with a size of 0, the pointer. A text that
 * depends on its reader needs a copy and `is_new_reader`, and is written anew for each.
 */
int text_file_new(struct file **file, struct quota *quota, const struct stat *status,
                  text_writer *write, text_reader_test *is_new_reader, const void *subject,
                  size_t size);

#endif
