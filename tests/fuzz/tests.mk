# `make fuzz-wire`, `fuzz-settings` and `fuzz-topology` run libFuzzer for FUZZ_SECONDS, in a build of
# their own. A finding is left in that build's tests directory.

FUZZ_SECONDS ?= 600
FUZZ_BUILD := $(BUILD)/fuzz
FUZZERS := wire settings topology
FUZZ_SEEDS_settings := config/profiles
FUZZ_SEEDS_topology := tests/fuzz/machines

# The wire target includes that file, with a lower limit.
$(TESTS)/fuzz-%: $(BUILD)/obj/tests/fuzz/%.o $(CORE_OBJECTS) $(COMPONENTS) | $(TESTS)/weft
	$(call QUIET,LD) $(LINK) -fsanitize=fuzzer \
		$(filter-out $(if $(filter wire,$*),%/wireup/wire.o),$(filter %.o,$^)) $(CORE_LIBS) -o $@

.PHONY: fuzzers $(addprefix fuzz-,$(FUZZERS))
fuzzers:
	$(MAKE) BUILD=$(FUZZ_BUILD) CC=clang SANITIZE=fuzzer-no-link,address,undefined CFLAGS='-O1 -g' \
		GPU_CC=none WERROR= $(addprefix $(FUZZ_BUILD)/tests/fuzz-,$(FUZZERS))

$(addprefix fuzz-,$(FUZZERS)): fuzz-%: fuzzers
	@mkdir -p $(FUZZ_BUILD)/corpus/$*
	$(FUZZ_BUILD)/tests/$@ -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$(FUZZ_BUILD)/tests/ \
		$(FUZZ_BUILD)/corpus/$* $(FUZZ_SEEDS_$*)
