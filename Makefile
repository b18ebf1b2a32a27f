# Builds Weft under $(BUILD). It installs no packages: ./bootstrap does that.

BUILD ?= build
PREFIX ?= /usr/local
ROOT = $(DESTDIR)$(PREFIX)
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config

# WERROR=1 makes warnings errors; SANITIZE=address,undefined wants a BUILD of its own.
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes \
	-Wformat=2 -Wno-format-nonliteral -Wno-format-truncation -Wvla $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer) $(if $(filter thread,$(SANITIZE)),-Wno-tsan)
LANGUAGE := -std=c11 -D_GNU_SOURCE -Iinclude
COMPILE = $(CC) $(LANGUAGE) $(INCLUDES) $(CPPFLAGS) -fPIC -fvisibility=hidden -pthread \
	$(WARNINGS) $(CFLAGS) $(SANITIZERS) $(EXTRA_CFLAGS) -MMD -MP
LINK = $(CC) $(CFLAGS) $(SANITIZERS) $(LDFLAGS) -pthread
SHARED := -shared -Wl,-z,relro,-z,now $(if $(SANITIZE),,-Wl,--no-undefined)
USE_LIBWEFT = -L$(BUILD)/lib -lweft -Wl,-rpath,'$$ORIGIN/../lib'

# For the files that a short call on the host passes through: inlining across them saves a tenth of
# its time. The objects hold machine code too, for any linker and for nm.
INLINE_ACROSS_FILES := $(if $(SANITIZE),,$(shell flags='-flto -ffat-lto-objects'; \
	$(CC) -Werror $$flags -S -xc /dev/null -o /dev/null 2>/dev/null && echo $$flags))

# GCC clears a call's structures with `rep stos`, which takes longer to start than stores take in all.
INLINE_ACROSS_FILES += $(shell flag=-mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign; \
	$(CC) -Werror $$flag -S -xc /dev/null -o /dev/null 2>/dev/null && echo $$flag)

JSON_CFLAGS := $(shell $(PKG_CONFIG) --cflags json-c 2>/dev/null)
JSON_LIBS := $(shell $(PKG_CONFIG) --libs json-c 2>/dev/null || echo -ljson-c)

# Starts the recipe of a file: it makes the directory, so that any target works on a fresh tree.
QUIET = @mkdir -p $(@D); $(if $(V),set -x;,echo "  $(1) $@";)
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
sources_in = $(sort $(wildcard $(addsuffix /*.c,$(1))))

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all clean

$(BUILD)/obj/%.o: %.c
	$(call QUIET,CC) $(COMPILE) -c $< -o $@

# The core. It is never unloaded, because a rendezvous may outlive the last communicator.
SONAME := libweft.so.0
CORE_OBJECTS := $(call objects,$(call sources_in,framework/* framework/*/* framework/*/*/*))
# libsodium is linked in and hidden, so that no machine needs it and no program's own copy meets it.
# Where the distribution has no archive that a shared library can hold, its shared one serves.
SODIUM_LIBS := $(shell $(CC) $(LDFLAGS) -shared -Wl,-u,sodium_init -l:libsodium.a -o /dev/null 2>/dev/null && \
	echo -l:libsodium.a -Wl,--exclude-libs,libsodium.a || echo -lsodium)
CORE_LIBS := $(JSON_LIBS) $(SODIUM_LIBS) -lltdl -ldl
$(CORE_OBJECTS): INCLUDES := -Iframework $(JSON_CFLAGS)
$(CORE_OBJECTS): EXTRA_CFLAGS := -fno-semantic-interposition
SHORT_CALL := $(addprefix api/,data group handle) comm/op_class diagnosis/sign \
	$(addprefix exec/host/,batch open_call ops progress queue)
$(SHORT_CALL:%=$(BUILD)/obj/framework/%.o): EXTRA_CFLAGS += $(INLINE_ACROSS_FILES)

$(BUILD)/lib/$(SONAME): $(CORE_OBJECTS)
	$(call QUIET,LD) $(LINK) $(SHARED) -Wl,-z,nodelete,-soname,$(SONAME) $^ $(CORE_LIBS) -o $@

$(BUILD)/lib/libweft.so: $(BUILD)/lib/$(SONAME)
	@ln -sf $(SONAME) $@

# Components: $(call component,FILE_STEM,DIRECTORIES,LIBRARIES), from each one's component.mk.
$(BUILD)/obj/components/%.o: INCLUDES := -Icomponents
define component
COMPONENTS += $(BUILD)/lib/weft/$(1).so
$(BUILD)/lib/weft/$(1).so: $(call objects,$(call sources_in,$(addprefix components/,$(2))))
	$$(call QUIET,LD) $$(LINK) $$(SHARED) $$^ $(3) -o $$@
	@chmod o-w $$@ $$(@D)
endef
include $(sort $(wildcard components/*/component.mk components/*/*/component.mk))

TOOL_OBJECTS := $(call objects,$(call sources_in,tools tools/*))
$(TOOL_OBJECTS): INCLUDES := -Itools $(JSON_CFLAGS)

# Only its header: the command loads the library when a launcher offers it.
PMIX_CFLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags pmix 2>/dev/null))
$(BUILD)/obj/tools/launchers/pmix.o: EXTRA_CFLAGS := $(PMIX_CFLAGS)
ifneq ($(shell $(PKG_CONFIG) --exists pmix 2>/dev/null && echo found),found)
$(info Leaving PMIx out of the weft command, which needs its header (libpmix-dev).)
endif

$(BUILD)/bin/weft: $(TOOL_OBJECTS) $(BUILD)/lib/libweft.so
	$(call QUIET,LD) $(LINK) $(TOOL_OBJECTS) $(USE_LIBWEFT) $(JSON_LIBS) -ldl -lm -o $@

-include $(sort $(wildcard compat/*.mk))

all: $(BUILD)/bin/weft $(COMPONENTS) $(EXTRA_TARGETS)

clean:
	rm -rf $(BUILD)

include packaging/packaging.mk tests/tests.mk bench/bench.mk $(sort $(wildcard bench/*/*.mk)) .ci/lint.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
