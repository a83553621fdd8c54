/* What the Occlum runtime offers beyond POSIX. */
#ifndef _OCCLUM_H
#define _OCCLUM_H

#include <semaphore.h>

#include <occlum/store.h>
#include <occlum/vault.h>

/*
 * Adds a signing key, by its 32-byte key ID, to a named semaphore's access list. Only programs
 * signed by the creator's key may. Returns 0, or -1 and sets errno.
 */
int occlum_sem_allow(sem_t *semaphore, const unsigned char key_id[32]);

/* The same for a System V segment: shmctl(id, OCCLUM_SHM_ALLOW, (void *)key_id). */
#define OCCLUM_SHM_ALLOW 1000

/* The same for what shm_open gave, or any other open file of /dev/shm. */
int occlum_shm_allow(int fd, const unsigned char key_id[32]);

#endif
