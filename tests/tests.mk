# `make test` builds one CUnit program from tests/*/*.c and runs it. ONLY=WORDS picks the tests
# whose suite.name holds one of the words; a word that starts with ^ leaves them out.

TESTS := $(BUILD)/tests
TEST_SOURCES := $(filter-out tests/fixtures/% tests/fuzz/% tests/clients/%,$(call sources_in,tests/*))
TEST_LIBS := -lcunit -lm -lrt
# The program holds the core itself, to reach inside it, and the checks that the `weft` command uses.
TEST_OBJECTS := $(CORE_OBJECTS) $(call objects,$(call sources_in,tools/reference tools/conformance))
# What the tests run or load. A directory's own tests.mk may add to all four.
TEST_NEEDS := all $(TESTS)/weft

$(BUILD)/obj/tests/%.o: INCLUDES = -Itests -Iframework -Icomponents -Itools $(JSON_CFLAGS)
$(BUILD)/obj/tests/%.o: WARNINGS := -Wall -Wextra -Wno-format-truncation $(if $(WERROR),-Werror)

# $(call fixture,DIRECTORY/FILE_STEM,SOURCE,FLAGS) builds a component for the tests alone.
define fixture
TEST_NEEDS += $(TESTS)/fixtures/$(1).so
$(TESTS)/fixtures/$(1).so: tests/fixtures/$(2) $(wildcard include/weft/*.h)
	@mkdir -p $$(@D)
	$$(call QUIET,CC) $$(CC) $$(LANGUAGE) $$(CFLAGS) $$(SANITIZERS) -fPIC -shared $$< $(3) -o $$@
	@chmod o-w $$@ $$(@D)
endef
include $(sort $(wildcard tests/*/tests.mk))

$(TESTS)/weft-tests: $(call objects,$(TEST_SOURCES)) $(TEST_OBJECTS) | $(TESTS)/weft
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $^ $(CORE_LIBS) $(TEST_LIBS) -o $@

# Components are found beside whatever holds the core.
$(TESTS)/weft:
	@mkdir -p $(@D)
	@ln -sfn ../lib/weft $@

.PHONY: test test-programs test-install test-all
test-programs: $(TESTS)/weft-tests $(TEST_NEEDS)
test: test-programs
	$(TESTS)/weft-tests $(ONLY)
test-install:
	tests/install/run.sh
test-all: test-programs
	tests/all.sh $(BUILD)
