# The encrypted file system, for the Makefile. All that needs SQLite or libfuse is built here, so
# that a host with no image links neither.
FS_LIBRARY := $(BUILD)/libocclum-fs.a
EFS_OBJECTS := $(call objects,$(wildcard efs/*.c efs/*/*.c))
MOUNT_OBJECTS := $(call objects,runtime/images.c $(wildcard runtime/fs/encrypted/*.c))
KEY_OBJECTS := $(call objects,$(wildcard keys/*.c))
TOOL_OBJECTS := $(call objects,$(wildcard fs-tool/*.c))
RUNTIME_OBJECTS := $(filter-out $(MOUNT_OBJECTS),$(RUNTIME_OBJECTS))

# The shared library would slow every start of occlum-load.
SQLITE_LIBS ?= -l:libsqlite3.a -lm

all: $(BUILD)/occlum-fs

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

.PHONY: install-fs
install: install-fs
install-fs: all
	install -D -t '$(DESTDIR)$(PREFIX)/bin' $(BUILD)/occlum-fs
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/lib' $(FS_LIBRARY)
	install -d '$(DESTDIR)$(PREFIX)/lib/pkgconfig'
	sed 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|' occlum-fs.pc.in \
	    > '$(DESTDIR)$(PREFIX)/lib/pkgconfig/occlum-fs.pc'

-include $(wildcard $(EFS_OBJECTS:.o=.d) $(MOUNT_OBJECTS:.o=.d))
