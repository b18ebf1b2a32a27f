# The GPU double once more, with all kernels built so that each access goes through its memory model.
ORDERING := $(BUILD)/obj/ordering
ORDERING_KERNELS := $(wildcard components/*/kernels/*.c examples/*/kernel.c tests/*/kernels/*.c)
ORDERING_SOURCES := $(call sources_in,tests/doubles/gpu tests/doubles/ordering)

ORDERING_COMPILE = $(CC) $(LANGUAGE) -Itests -Icomponents -include doubles/ordering/primitives.h \
	-fPIC -fvisibility=hidden -pthread -Wall $(if $(WERROR),-Werror) -g1 -MMD -MP

# GCC has it from 11 on. A build with a sanitizer of its own would only repeat the work.
VOLATILE_APART := $(shell for flag in --param=tsan-distinguish-volatile=1 '-mllvm -tsan-distinguish-volatile'; do \
	$(CC) -Werror -fsanitize=thread $$flag -S -xc /dev/null -o /dev/null 2>/dev/null && echo $$flag && break; done)
TEST_NEEDS += $(if $(SANITIZE),,$(if $(VOLATILE_APART),$(TESTS)/doubles/libgpu_ordering.so))

$(ORDERING)/tests/doubles/%.o: tests/doubles/%.c
	@mkdir -p $(@D)
	$(call QUIET,CC) $(ORDERING_COMPILE) -O2 -c $< -o $@

$(ORDERING)/%.o: %.c
	@mkdir -p $(@D)
	$(call QUIET,CC) $(ORDERING_COMPILE) $(CPU_KERNEL_FLAGS) -fsanitize=thread $(VOLATILE_APART) -c $< -o $@

$(TESTS)/doubles/libgpu_ordering.so: $(patsubst %.c,$(ORDERING)/%.o,$(ORDERING_SOURCES) $(ORDERING_KERNELS))
	@mkdir -p $(@D)
	$(call QUIET,LD) $(CC) $(LDFLAGS) -pthread -shared -Wl,--no-undefined,-Bsymbolic $^ -ldl -o $@

.PHONY: test-fences
test-fences: test-programs
	tests/ordering/remove_fences.sh $(BUILD) $(ONLY)
