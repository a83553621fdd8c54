#include "file/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { UNCHARGED = 4096 };

struct text_file {
    struct file file;
    struct stat status;
    text_writer *write;
    text_reader_test *is_new_reader;
    const void *subject;

    struct mutex mutex; /* guards the rest */
    struct text text;
    int64_t position;
    bool was_read;
    max_align_t copy[];
};

static long charge_for(size_t capacity)
{
    return capacity > UNCHARGED ? (long)(capacity - UNCHARGED) : 0;
}

char *text_extend(struct text *text, size_t size)
{
    if (!text->error && text->size + size >= text->capacity) {
        size_t capacity = (text->size + size) * 3 / 2 + 256;
        long more = text->quota ? charge_for(capacity) - charge_for(text->capacity) : 0;
        bool paid = !more || quota_charge(text->quota, MEMORY, more);
        char *bytes = paid ? realloc(text->bytes, capacity) : NULL;
        if (!bytes && paid && more)
            quota_refund(text->quota, MEMORY, more);
        text->error = bytes ? 0 : -ENOMEM;
        text->bytes = bytes ? bytes : text->bytes;
        text->capacity = bytes ? capacity : text->capacity;
    }
    if (text->error)
        return NULL;
    text->size += size;
    return text->bytes + text->size - size;
}

void text_add(struct text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *end = text_extend(text, length); /* which leaves room for the zero */
    va_start(arguments, format);
    if (end)
        vsnprintf(end, length + 1, format, arguments);
    va_end(arguments);
}

void text_clear(struct text *text)
{
    if (text->quota && charge_for(text->capacity))
        quota_refund(text->quota, MEMORY, charge_for(text->capacity));
    free(text->bytes);
    *text = (struct text){.quota = text->quota};
}

static long copy_from(const struct text *text, uint64_t at, const struct io *io)
{
    long done = 0;
    for (int i = 0; i < io->count && at < text->size; i++) {
        size_t size = text->size - at < io->vectors[i].iov_len ? text->size - at
                                                               : io->vectors[i].iov_len;
        if (!platform_copy(io->vectors[i].iov_base, text->bytes + at, size))
            return done ? done : -EFAULT;
        at += size;
        done += (long)size;
    }
    return done;
}

static long text_read(struct file *file, struct io *io)
{
    struct text_file *own = (struct text_file *)file;
    mutex_lock(&own->mutex);
    int64_t at = io->offset == AT_POSITION ? own->position : io->offset;
    bool is_anothers = own->is_new_reader && own->is_new_reader(own->copy);
    if (!at || !own->was_read || is_anothers) {
        text_clear(&own->text);
        own->write(&own->text, own->subject);
    }
    own->was_read = true;
    long done = own->text.error ? own->text.error : copy_from(&own->text, (uint64_t)at, io);
    if (done > 0 && io->offset == AT_POSITION)
        own->position += done;
    mutex_unlock(&own->mutex);
    return done;
}

static long text_seek(struct file *file, int64_t offset, int whence)
{
    struct text_file *own = (struct text_file *)file;
    mutex_lock(&own->mutex);
    int64_t base = whence == SEEK_CUR   ? own->position
                   : whence == SEEK_END ? own->status.st_size
                                        : 0;
    if ((unsigned)whence > SEEK_END || __builtin_add_overflow(base, offset, &offset) || offset < 0)
        offset = -EINVAL;
    else
        own->position = offset;
    mutex_unlock(&own->mutex);
    return offset;
}

static int text_stat(struct file *file, struct stat *status)
{
    *status = ((struct text_file *)file)->status;
    return 0;
}

static void text_close(struct file *file)
{
    text_clear(&((struct text_file *)file)->text);
}

static const struct file_ops text_ops = {
    .read = text_read, .seek = text_seek, .stat = text_stat, .close = text_close};

int text_file_new(struct file **file, struct quota *quota, const struct stat *status,
                  text_writer *write, text_reader_test *is_new_reader, const void *subject,
                  size_t size)
{
    struct text_file *own = file_new(&text_ops, sizeof *own + size, quota, 0);
    if (!own)
        return -ENFILE;
    own->status = *status;
    own->write = write;
    own->is_new_reader = is_new_reader;
    own->subject = size ? memcpy(own->copy, subject, size) : subject;
    own->text.quota = quota;
    *file = &own->file;
    return 0;
}
