/* A patch for shop.c, whose discount starts one item too late. */
#include <occlum/patch.h>

extern long unit_price; /* static in shop.c */

long old_price(long count) OCCLUM_ORIGINAL(price);

long price(long count)
{
    return count == 10 ? 9 * unit_price : old_price(count);
}
