# `make test-generated` runs the programs of SEEDS seeds from SEED on. OPTIONS go to tests/programs/main.c.

GENERATOR_SOURCES := $(filter-out %/suite.c,$(call sources_in,tests/programs))
TEST_SOURCES := $(filter-out $(GENERATOR_SOURCES),$(TEST_SOURCES))
TEST_NEEDS += $(TESTS)/programs
ifneq ($(and $(filter %/accel_cuda.so,$(COMPONENTS)),$(filter %/accel_hip.so,$(COMPONENTS))),)
$(BUILD)/obj/tests/programs/main.o: EXTRA_CFLAGS += -DHAVE_GPU
endif

$(TESTS)/programs: $(call objects,$(GENERATOR_SOURCES) $(call sources_in,tools/reference) tools/gpu/client.c) \
		$(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(filter %.o,$^) $(USE_LIBWEFT) -ldl -lm -o $@

.PHONY: test-generated
test-generated: test-programs
	$(TESTS)/programs --jobs 8 $(OPTIONS) $(or $(SEED),1) $(or $(SEEDS),$(if $(SEED),1,2000))
