# The encrypted file system, for the Makefile. All that needs SQLite or libfuse is built here, so
# that a host with no image links neither.
FS_LIBRARY := $(BUILD)/libocclum-fs.a
EFS_OBJECTS := $(call objects,$(wildcard efs/*.c efs/*/*.c))
MOUNT_OBJECTS := $(call objects,runtime/images.c $(wildcard runtime/fs/encrypted/*.c))
KEY_OBJECTS := $(call objects,$(wildcard keys/*.c))
TOOL_OBJECTS := $(call objects,$(wildcard fs-tool/*.c))
RUNTIME_OBJECTS := $(filter-out $(MOUNT_OBJECTS),$(RUNTIME_OBJECTS))

# The static library where there is one: the shared one would slow every start of occlum-load.
SQLITE_LIBS ?= $(if $(wildcard $(shell $(CC) -print-file-name=libsqlite3.a)),-l:libsqlite3.a -lm,-lsqlite3)
installed = $(shell pkg-config --exists $(1) 2>/dev/null && echo yes)

# Without SQLite the loader refuses --image. Without either library there is no occlum-fs.
ifeq ($(call installed,sqlite3),yes)
LOADER_INPUTS := $(COMMAND_OBJECTS) $(KEY_OBJECTS) $(FS_LIBRARY)
LOADER_LIBS = $(SQLITE_LIBS)
install: install-fs-library
ifeq ($(call installed,fuse3),yes)
all: $(BUILD)/occlum-fs
install: install-fs-tool
endif
else
LOADER_INPUTS := $(subst /command/images.o,/command/absent/images.o,$(COMMAND_OBJECTS)) $(LIBRARY)
-include $(wildcard $(BUILD)/command/absent/images.d)
endif

$(KEY_OBJECTS) $(TOOL_OBJECTS): FLAGS = $(HOSTED) -fstack-protector-strong
$(BUILD)/fs-tool/fuse.o: FLAGS += $(shell pkg-config --cflags fuse3)
$(BUILD)/fs-tool/main.o: ../common/version.py

$(BUILD)/efs.o: $(EFS_OBJECTS)
	$(LD) -r $^ -o $@
	$(OBJCOPY) --wildcard --keep-global-symbol='efs_*' $@

$(BUILD)/occlum_fs.o: $(RUNTIME_OBJECTS) $(MOUNT_OBJECTS) $(BUILD)/efs.o
	$(LD) -r $^ -o $@
	$(OBJCOPY) --wildcard --keep-global-symbol='occlum_*' $@

$(FS_LIBRARY): $(CORE_OBJECTS) $(SODIUM_OBJECTS) $(BUILD)/occlum_fs.o
	$(RM) $@.new
	$(AR) rcs $@.new $^
	mv $@.new $@

$(BUILD)/occlum-fs: $(TOOL_OBJECTS) $(KEY_OBJECTS) $(BUILD)/efs.o
	$(CC) $(CFLAGS) $(LDFLAGS) -Wl,-z,relro,-z,now $^ $(SQLITE_LIBS) $(CORE_SODIUM_LIBS) -lfuse3 \
	    -pthread -o $@.new
	mv $@.new $@

.PHONY: install-fs-tool install-fs-library
install-fs-tool: all
	install -D -t '$(DESTDIR)$(PREFIX)/bin' $(BUILD)/occlum-fs

install-fs-library: all
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/lib' $(FS_LIBRARY)
	install -d '$(DESTDIR)$(PREFIX)/lib/pkgconfig'
	sed 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|' occlum-fs.pc.in \
	    > '$(DESTDIR)$(PREFIX)/lib/pkgconfig/occlum-fs.pc'

-include $(wildcard $(EFS_OBJECTS:.o=.d) $(MOUNT_OBJECTS:.o=.d))
