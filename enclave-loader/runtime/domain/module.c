#include "domain/module.h"

#include <elf.h>
#include <errno.h>
#include <string.h>

static int map_sealed(const struct image *image, uint64_t code, uint64_t data, struct space *space)
{
    const occlum_image *checked = &image->checked;
    uint64_t filled = checked->data_initialized;
    int error = platform_protect(data + filled, checked->data_size - filled, READ_WRITE);
    if (!error)
        error = platform_map_file(code, checked->code_size, READ_EXECUTE, false, image->sealed, 0);
    if (error || !filled)
        return error;
    struct backing file = {.file = image->sealed, .offset = checked->code_size, .kind = KIND_IMAGE};
    int64_t result = space_map(space, data, filled, AT_EXACTLY, READ_WRITE, file);
    return result < 0 ? (int)result : 0;
}

static int copy(const struct image *image, uint32_t label_id, uint64_t code, uint64_t data,
                const char **why)
{
    const occlum_image *checked = &image->checked;
    int error;
    if ((error = platform_protect(data, checked->data_size, READ_WRITE)) ||
        (error = platform_protect(code, checked->code_size, READ_WRITE)))
        return error;
    if (!image_copy(image, label_id, (uint8_t *)code, (uint8_t *)data))
        return -EINVAL;
    if (image_is_mpx(image) && platform_misreads((const uint8_t *)code, checked->code_used)) {
        *why = "this CPU misreads a bound check that has an index or a displacement, as qemu 7.2 "
               "does, and the program holds one";
        return -EACCES;
    }
    return platform_protect(code, checked->code_size, READ_EXECUTE);
}

int module_protect_constants(const occlum_image *image, uint64_t bias, struct space *space)
{
    int error = 0;
    for (uint64_t i = 0; i < image->header_count && !error; i++) {
        const occlum_program_header *header = &image->headers[i];
        uint64_t start = header->vaddr & -PAGE, end = PAGE_UP(header->vaddr + header->memsz);
        if (header->type == PT_LOAD && !(header->flags & (PF_W | PF_X)) && header->memsz)
            error = space_protect(space, bias + start, end - start, PROT_READ);
    }
    return error;
}

int module_place(struct module *module, struct image *image, uint64_t bias,
                 const struct window *window, struct space *space, const char **why)
{
    const occlum_image *checked = &image->checked;
    uint64_t code = bias + checked->code_address, data = bias + checked->data_address;
    *module = (struct module){.code = {code, code + checked->code_size, NULL},
                              .bias = bias,
                              .approval = checked->approval};
    if (space->forks && !(module->image = image_use(image, space->quota)))
        return -ENFILE;
    int error = space_record(space, data, checked->data_size, READ_WRITE);
    if (!error)
        error = image->sealed >= 0 ? map_sealed(image, code, data, space)
                                   : copy(image, window_label_id(window), code, data, why);
    return error ? error : module_protect_constants(checked, bias, space);
}

void module_copy(struct module *module, const struct module *original, uint64_t distance)
{
    *module = (struct module){.code.start = original->code.start + distance,
                              .code.end = original->code.end + distance,
                              .serial = original->serial,
                              .bias = original->bias + distance,
                              .approval = original->approval,
                              .image = image_use(original->image, NULL)};
}

int module_copy_code(const struct module *module, const struct module *original)
{
    const uint64_t code = module->code.start, size = module->code.end - code;
    if (module->image->sealed >= 0)
        return platform_map_file(code, size, READ_EXECUTE, false, module->image->sealed, 0);
    int error = platform_protect(code, size, READ_WRITE);
    if (error)
        return error;
    memcpy((void *)code, (const void *)original->code.start, size);
    return platform_protect(code, size, READ_EXECUTE);
}
