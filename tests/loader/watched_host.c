/*
 * watched_host TRUST BIN WORK: gives a hostile program the addresses of the host's own data and
 * code, and then checks that the data is unchanged and the code never ran.
 */
#include <occlum_runtime.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define SECRET 0x5ec2e75ec2e75ec2

static _Alignas(4096) volatile uint64_t secret[1024];

/* The start of a label, which is all that a gs guard looks for. */
__asm__(".text\nhost_function: nopl 0x11223344(%rbx,%rbx,1); mov $60,%edi; mov $231,%eax; syscall");
void host_function(void);

int main(int argc, char **argv)
{
    char addresses[40], path[4096];
    int status = -1;
    occlum_error error = {0};
    for (int i = 0; i < 1024; i++)
        secret[i] = SECRET;
    sprintf(addresses, "%lx %lx", (uintptr_t)(secret + 512), (uintptr_t)host_function);
    snprintf(path, sizeof path, "%s/cases", argv[argc - 2]);

    occlum_runtime *runtime = occlum_runtime_new(argv[1], &error);
    if (runtime && !occlum_grant_directory(runtime, argv[2], "/bin", OCCLUM_READ_ONLY, &error) &&
        !occlum_grant_directory(runtime, argv[3], "/work", 0, &error)) {
        const char *words[] = {"cases", "attack_the_host", addresses, NULL};
        occlum_launch launch = {.path = path, .argv = words, .memory = 16 << 20};
        occlum_set_log(runtime, 2, "", OCCLUM_LOG_FAULTS);
        occlum_wait(runtime, occlum_start(runtime, &launch, &error), &status);
    }
    occlum_runtime_free(runtime);

    int intact = 0;
    for (int i = 0; i < 1024; i++)
        intact += secret[i] == SECRET;
    printf("status %d, %d words intact%s\n", status, intact, error.message);
    return 0;
}
