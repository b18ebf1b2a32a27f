#ifndef WEFT_COMMON_KERNEL_IMAGES_H
#define WEFT_COMMON_KERNEL_IMAGES_H

#include <string.h>
#include <weft/kernel.h>

/** Whether @p images has one for the vendor of @p arch, which its first three letters tell. */
static inline bool has_kernel_for(const struct weft_kernel_image *images, const char *arch)
{
    for (const struct weft_kernel_image *each = images; each->arch; each++)
        if (strncmp(each->arch, arch, 3) == 0)
            return true;
    return false;
}

#endif
