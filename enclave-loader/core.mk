# The freestanding core, for any Makefile to include. Paths are relative to where make runs.
CORE_DIR := $(patsubst ./%,%,$(dir $(lastword $(MAKEFILE_LIST))))

CORE_SOURCES := $(addprefix $(CORE_DIR)core/,check.c layout.c pieces.c place.c status.c trust.c)
CORE_HEADERS := $(CORE_DIR)include/occlum_loader.h $(CORE_DIR)core/internal.h

# With these flags the objects refer to no outside symbol.
CORE_CFLAGS := -std=c11 -I$(CORE_DIR)include -ffreestanding -fno-stack-protector

# The libsodium adapter is ordinary hosted C.
CORE_SODIUM_SOURCES := $(CORE_DIR)core/sodium.c
CORE_SODIUM_LIBS := -lsodium
