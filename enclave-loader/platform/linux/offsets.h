/* The layout of struct cpu and struct confinement, for switch.S. thread.c checks it. */
#ifndef OFFSETS_H
#define OFFSETS_H

#define CPU_XSAVE 192
#define CPU_VECTORS 2880
#define CPU_HOST_RSP 3392
#define CPU_HOST_FS 3400
#define CPU_GUEST_FS 3408
#define CPU_CONFINEMENT 3416
#define CPU_ON_GATE 3424
#define CPU_ATTENTION 3432
#define CPU_MXCSR 3436
#define CPU_IN_DOMAIN 3440
#define CPU_UPPER_HALVES 3441

#define CONFINEMENT_GS_BASE 8
#define CONFINEMENT_CONTROL 16
#define CONFINEMENT_MPX 32
#define CONFINEMENT_BOUNDS 64

/* XSAVE components. */
#define STATE_AVX 0x04
#define STATE_MPX 0x18
#define STATE_AVX512 0xe0
#define STATE_VECTORS 0xe7

#define DEFAULT_MXCSR 0x1f80

/* The table from FS bases to CPUs: the first slot to try is the top bits of base * FS_HASH. */
#define FS_HASH 0x9e3779b97f4a7c15
#define FS_HASH_BITS 14

#endif
