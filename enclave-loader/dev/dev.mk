# What `occlum-run --dev` needs, for the Makefile. occlum-load links none of it.
DEV_OBJECTS := $(call objects,$(wildcard dev/*.c))
$(DEV_OBJECTS): FLAGS = $(HOSTED) -fvisibility=hidden -fstack-clash-protection -mno-80387

DEV_PARTS := $(addprefix $(BUILD)/,occlum-dev occlum-dev-load libocclum-dev.so)

all: $(DEV_PARTS)
install: install-dev

$(BUILD)/occlum-dev: $(filter-out %/preload.o %/occlum-dev-load.o,$(DEV_OBJECTS)) \
                     $(filter-out %/occlum-load.o %/images.o,$(COMMAND_OBJECTS)) $(LIBRARY)
	$(CC) $(CFLAGS) $(LDFLAGS) -Wl,-z,relro,-z,now,--wrap=occlum_check_policies $^ \
	    $(CORE_SODIUM_LIBS) -pthread -o $@.new
	mv $@.new $@

$(BUILD)/occlum-dev-load: $(BUILD)/dev/occlum-dev-load.o $(BUILD)/dev/signatures.o $(LOADER_INPUTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -Wl,-z,relro,-z,now,--wrap=main,--wrap=occlum_check_policies $^ \
	    $(LOADER_LIBS) $(CORE_SODIUM_LIBS) -pthread -o $@.new
	mv $@.new $@

$(BUILD)/libocclum-dev.so: $(BUILD)/dev/preload.o $(BUILD)/dev/session.o
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-z,relro,-z,now $^ -ldl -o $@.new
	mv $@.new $@

# Not on PATH: only occlum-run starts it.
.PHONY: install-dev
install-dev: all
	install -D -t '$(DESTDIR)$(PREFIX)/lib/occlum-dev' $(DEV_PARTS)
