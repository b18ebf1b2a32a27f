# `make fuzz-NAME` runs libFuzzer on NAME.c for FUZZ_SECONDS, in a build of its own, and `make fuzz`
# runs them all. A finding is left in that build's tests directory.

FUZZ_SECONDS ?= 600
FUZZ_BUILD := $(BUILD)/fuzz
FUZZERS := $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_SEEDS_settings := config/profiles
FUZZ_SEEDS_nccl_conf := tests/fuzz/confs
FUZZ_FLAGS_job := -len_control=0 -max_len=25
FUZZ_FLAGS_records := -len_control=0
FUZZ_SEEDS_topology := tests/fuzz/machines

# The wire target includes that file, with a lower limit.
$(TESTS)/fuzz-%: $(BUILD)/obj/tests/fuzz/%.o $(CORE_OBJECTS) $(COMPONENTS) | $(TESTS)/weft
	$(call QUIET,LD) $(LINK) -fsanitize=fuzzer -Wl,--export-dynamic-symbol=recv \
		$(filter-out $(if $(filter wire,$*),%/wireup/wire.o),$(filter %.o,$^)) $(CORE_LIBS) -o $@

$(TESTS)/fuzz-chunks: $(call objects,$(call sources_in,$(addprefix components/,net_tcp common/cast common/framing)))
$(TESTS)/fuzz-job: | $(TESTS)/doubles/libibverbs.so
.SECONDARY: $(FUZZERS:%=$(BUILD)/obj/tests/fuzz/%.o)

.PHONY: fuzz fuzzers $(addprefix fuzz-,$(FUZZERS))
fuzz: $(addprefix fuzz-,$(FUZZERS))
fuzzers:
	$(MAKE) BUILD=$(FUZZ_BUILD) CC=clang SANITIZE=fuzzer-no-link,address,undefined CFLAGS='-O1 -g' \
		GPU_CC=none WARNINGS=-w $(addprefix $(FUZZ_BUILD)/tests/fuzz-,$(FUZZERS))

$(addprefix fuzz-,$(FUZZERS)): fuzz-%: fuzzers
	@mkdir -p $(FUZZ_BUILD)/corpus/$*
	NCCL_IBVERBS_LIB=$(abspath $(FUZZ_BUILD))/tests/doubles/libibverbs.so $(FUZZ_BUILD)/tests/$@ \
		-max_total_time=$(FUZZ_SECONDS) -timeout=60 -artifact_prefix=$(FUZZ_BUILD)/tests/ \
		$(FUZZ_FLAGS_$*) $(FUZZ_BUILD)/corpus/$* $(FUZZ_SEEDS_$*)
