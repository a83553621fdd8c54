#include "syscalls/memory/lent.h"

static struct file *loan_at(const struct space *space, uint64_t address, struct part *part)
{
    const size_t i = extent_at(&space->extents, address);
    const struct source *source = space->extents.list[i].source;
    *part = (struct part){.offset = source ? address + source->shift : 0,
                          .size = extent_end(&space->extents, i) - address};
    return source && source->file && source->file->ops->extend ? source->file : NULL;
}

int lent_grow(const struct space *space, uint64_t start, uint64_t new_size)
{
    struct part part;
    struct file *loan = extents_mapped(&space->extents, start, PAGE) ? loan_at(space, start, &part) : NULL;
    part.size = new_size;
    return !loan ? 0 : new_size > space->limit ? -ENOMEM : loan->ops->extend(loan, &part);
}

enum deed { MAKE_WRITABLE, WRITE_BACK, WRITE_BACK_DURABLY };

static int for_loans(const struct space *space, uint64_t start, uint64_t size, enum deed deed)
{
    int error = 0;
    if (!extents_mapped(&space->extents, start, size))
        return 0;
    for (struct part part; size && !error; start += part.size, size -= part.size) {
        struct file *loan = loan_at(space, start, &part);
        part.size = part.size < size ? part.size : size;
        part.writable = true;
        if (loan)
            error = deed == MAKE_WRITABLE
                        ? loan->ops->extend(loan, &part)
                        : loan->ops->write_back(loan, &part, deed == WRITE_BACK_DURABLY);
    }
    return error;
}

int lent_make_writable(const struct space *space, uint64_t start, uint64_t size)
{
    return for_loans(space, start, size, MAKE_WRITABLE);
}

int lent_write_back(const struct space *space, uint64_t start, uint64_t size, bool durably)
{
    return for_loans(space, start, size, durably ? WRITE_BACK_DURABLY : WRITE_BACK);
}
