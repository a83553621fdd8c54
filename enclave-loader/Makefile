# make              the libraries, build/occlum-load and occlum-fs; with g++ and toml++, --config too
# make sanitize     build/sanitize/occlum-load, under AddressSanitizer and UBSan
# make install      to $(DESTDIR)$(PREFIX), with the headers and a pkg-config file
# make lint         cppcheck
include core.mk

VERSION := $(shell sed -n 's/^VERSION = "\(.*\)"/\1/p' ../common/version.py)
PREFIX ?= /usr/local
HOST ?= linux
BUILD ?= build
LIBRARY ?= libocclum-loader.a
CFLAGS ?= -O2 -g
CXXFLAGS ?= -O1
OBJCOPY ?= objcopy

COMMON := -std=c11 -fPIC -Wall -Wextra -Werror -MMD -MP $(CPPFLAGS) $(CFLAGS)
HOSTED := -D_GNU_SOURCE -DOCCLUM_VERSION='"$(VERSION)"' -Iinclude -I. -Iruntime -I$(BUILD)
# Code behind the gate runs with the domain's x87 state, which it must leave alone.
RUNTIME := $(HOSTED) -fno-semantic-interposition -fstack-protector-strong \
           -fstack-clash-protection -fcf-protection=none -mno-80387

objects = $(patsubst %,$(BUILD)/%.o,$(basename $(1)))
CORE_OBJECTS := $(call objects,$(CORE_SOURCES))
SODIUM_OBJECTS := $(call objects,$(CORE_SODIUM_SOURCES))
COMMAND_OBJECTS := $(call objects,$(wildcard command/*.c))
RUNTIME_OBJECTS := $(call objects,$(wildcard platform/$(HOST)/*.[cS] platform/$(HOST)/*/*.c \
                                             runtime/*.c runtime/*/*.c runtime/*/*/*.c))

# The program that reads --config. Nothing else needs C++ or toml++.
TOML := $(shell command -v $(CXX) >/dev/null && pkg-config --cflags --libs tomlplusplus 2>/dev/null)
READER := $(if $(TOML),$(BUILD)/occlum-load-toml)

.PHONY: all sanitize install lint clean
.DELETE_ON_ERROR:
all: $(LIBRARY) $(BUILD)/occlum-load $(READER)

FLAGS = $(RUNTIME)
$(CORE_OBJECTS): FLAGS = $(CORE_CFLAGS)
$(SODIUM_OBJECTS) $(COMMAND_OBJECTS): FLAGS = $(HOSTED)
$(BUILD)/command/options.o: ../common/version.py
$(BUILD)/runtime/gate/gate.o: $(BUILD)/linux_names.inc

include fs.mk
include dev/dev.mk

$(BUILD)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(FLAGS) -c $< -o $@

$(BUILD)/%.o: %.S Makefile
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(FLAGS) -c $< -o $@

$(BUILD)/linux_names.inc:
	@mkdir -p $(@D)
	$(CC) -E -dM -include asm/unistd.h -xc /dev/null -o $@.in
	sed -n 's/^#define __NR_\([a-z0-9_]*\) \([0-9]*\)$$/[\2] = "\1",/p' $@.in > $@

# One object, in which only the public names are left for a host's own to collide with.
$(BUILD)/occlum_runtime.o: $(RUNTIME_OBJECTS)
	$(LD) -r $^ -o $@
	$(OBJCOPY) --wildcard --keep-global-symbol='occlum_*' $@

$(LIBRARY): $(CORE_OBJECTS) $(SODIUM_OBJECTS) $(BUILD)/occlum_runtime.o
	$(RM) $(BUILD)/new.a
	$(AR) rcs $(BUILD)/new.a $^
	mv $(BUILD)/new.a $@

$(BUILD)/occlum-load: $(LOADER_INPUTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -Wl,-z,relro,-z,now $^ $(LOADER_LIBS) $(CORE_SODIUM_LIBS) -pthread \
	    -o $@.new
	mv $@.new $@

$(BUILD)/occlum-load-toml: command/toml.cpp
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -Wall -Wextra -Werror $(CPPFLAGS) $(CXXFLAGS) $(LDFLAGS) $< $(TOML) -o $@.new
	mv $@.new $@

sanitize: $(READER)
	$(if $(READER),install -C -D -t $(BUILD)/sanitize $(READER))
	$(MAKE) READER= BUILD=$(BUILD)/sanitize LIBRARY=$(BUILD)/sanitize/libocclum-loader.a \
	    CFLAGS='-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all'

install: all
	install -D -t '$(DESTDIR)$(PREFIX)/bin' $(BUILD)/occlum-load $(READER)
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/include' include/*.h
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/lib' $(LIBRARY)
	install -d '$(DESTDIR)$(PREFIX)/lib/pkgconfig'
	sed 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|' occlum-loader.pc.in \
	    > '$(DESTDIR)$(PREFIX)/lib/pkgconfig/occlum-loader.pc'

lint: $(BUILD)/linux_names.inc
	cppcheck --quiet --error-exitcode=1 --inline-suppr --std=c11 --enable=warning,portability \
	    $(HOSTED) core platform runtime command efs keys fs-tool dev

clean:
	$(RM) -r $(BUILD) $(LIBRARY)

-include $(wildcard $(BUILD)/*/*.d $(RUNTIME_OBJECTS:.o=.d))
