#include "image/image.h"
#include "platform/pages.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void image_put(struct image *image)
{
    if (--image->references)
        return;
    free(image->file.bytes);
    image_release(image);
}

struct image *image_keep(struct image *image)
{
    image->keepers++;
    return image;
}

void image_release(struct image *image)
{
    if (--image->keepers)
        return;
    if (image->sealed >= 0)
        platform_file_close(image->sealed);
    free(image->table);
    free(image);
}

struct image *image_use(struct image *image, struct quota *quota)
{
    mutex_lock(&image->lock);
    if (!image->users && quota_charge(quota, HOST_FILES, 1))
        image->payer = quota_hold(quota);
    bool paid = image->payer;
    image->users += paid;
    mutex_unlock(&image->lock);
    return paid ? image_keep(image) : NULL;
}

void image_end_use(struct image *image)
{
    mutex_lock(&image->lock);
    if (--image->users == 0) {
        quota_refund(image->payer, HOST_FILES, 1);
        quota_put(image->payer);
        image->payer = NULL;
    }
    mutex_unlock(&image->lock);
    image_release(image);
}

enum { SHAPE_OPEN, SHAPE_SMALL_PAGES, SHAPE_HUGE_PAGES };

static uint64_t sealed_size(const struct image *image)
{
    return image->checked.code_size + image->checked.data_initialized;
}

void image_note_start(struct image *image)
{
    enum { OFTEN = 8, SMALL = 128 << 10, LARGE = 8 << 20 };
    const uint64_t size = sealed_size(image);
    if (++image->starts == OFTEN && image->sealed >= 0 && size > SMALL && size <= LARGE &&
        atomic_compare_exchange_strong(&image->shape, &(int){SHAPE_OPEN}, SHAPE_HUGE_PAGES))
        platform_compact(image->sealed, size);
}

uint64_t image_fix_size(struct image *image)
{
    atomic_compare_exchange_strong(&image->shape, &(int){SHAPE_OPEN}, SHAPE_SMALL_PAGES);
    const uint64_t size = sealed_size(image), page = OCCLUM_PAGE_SIZE;
    const uint64_t table = (image->pieces.storage_size + page - 1) & -page;
    return table + (image->shape == SHAPE_HUGE_PAGES ? (size + HUGE_PAGE - 1) & -HUGE_PAGE : size);
}

/* Where mpx domains can live alongside, gs code must not hold their labels. No ID is 0. */
static void clear_label_ids(uint8_t *code, size_t size)
{
    const uint32_t magic = OCCLUM_LABEL_MAGIC;
    uint8_t *end = code + size;
    for (; end - code >= 8 && (code = memmem(code, (size_t)(end - code) - 4, &magic, 4)); code += 8)
        memset(code + 4, 0, 4);
}

bool image_copy(const struct image *image, uint32_t label_id, uint8_t *code, uint8_t *data)
{
    const occlum_image *checked = &image->checked;
    if (occlum_place_code(checked, label_id, code, checked->code_size) != OCCLUM_OK)
        return false;
    if (!image_is_mpx(image) && platform_enforces_mpx())
        clear_label_ids(code, checked->code_used);
    return occlum_place_data(checked, data, checked->data_initialized) == OCCLUM_OK;
}

static bool fill_sealed(uint8_t *bytes, const void *argument)
{
    const struct image *image = argument;
    return image_copy(image, 0, bytes, bytes + image->checked.code_size);
}

const char image_mpx_unenforced[] =
    "this CPU does not enforce MPX bound checks, so an mpx program would run unconfined; "
    "rebuild it with --profile=gs, or run the loader under qemu-x86_64 -cpu max";

static int read_pieces(struct image *image, const char **why)
{
    occlum_pieces *pieces = &image->pieces;
    occlum_status status = occlum_read_pieces(pieces, &image->checked, NULL, 0);
    if (status == OCCLUM_ERR_NO_ROOM && !(image->table = malloc(pieces->storage_size)))
        return -ENOMEM;
    if (image->table)
        status = occlum_read_pieces(pieces, &image->checked, image->table, pieces->storage_size);
    if (status != OCCLUM_OK)
        *why = "its table of pieces is malformed";
    return status == OCCLUM_OK ? 0 : -EACCES;
}

static int check(struct image *image, const struct trust *trust, struct origin file, size_t limit,
                 const char **why)
{
    occlum_image *checked = &image->checked;
    int error = snapshot_take(&image->file, file, limit);
    if (error && error != -EFBIG)
        return error;
    occlum_status status =
        error ? OCCLUM_ERR_TOO_LARGE
              : occlum_check_policies(checked, &trust->crypto, &trust->first.trust,
                                      image->file.bytes, image->file.size,
                                      OCCLUM_POLICY_1 | OCCLUM_POLICY_2 | OCCLUM_POLICY_VAULT |
                                          OCCLUM_POLICY_PIECES);
    if (status != OCCLUM_OK) {
        *why = occlum_status_message(status);
        return status < OCCLUM_ERR_TOO_LARGE ? -EIO : -EACCES;
    }
    image->needs_vault = occlum_needs_vault(checked);
    if (occlum_has_pieces(checked) && (error = read_pieces(image, why)))
        return error;
    if (!image_is_mpx(image)) {
        image->sealed =
            platform_seal(checked->code_size + checked->data_initialized, fill_sealed, image);
        return image->sealed >= 0 || image->sealed == -EFBIG ? 0 : image->sealed;
    }
    if (!platform_enforces_mpx())
        *why = image_mpx_unenforced;
    return platform_enforces_mpx() ? 0 : -EACCES;
}

int image_new(struct image **result, const struct trust *trust, struct origin file, size_t limit,
              const char **why)
{
    struct image *image = calloc(1, sizeof *image);
    if (!image)
        return -ENOMEM;
    image->references = image->keepers = 1;
    image->sealed = -1;
    int error = check(image, trust, file, limit, why);
    if (error)
        image_put(image);
    else
        *result = image;
    return error;
}
