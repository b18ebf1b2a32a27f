# `make lint` checks all code, tests too. Each file's result is kept until it or a header changes.

LINT_DIRS := $(wildcard include framework components compat tools tests bench examples packaging)
LINT_SOURCES := $(shell find $(LINT_DIRS) -name '*.c' | sort)
LINT_HEADERS := $(shell find $(LINT_DIRS) -name '*.h' | sort)
FORMATTED := $(LINT_SOURCES) $(LINT_HEADERS) $(wildcard compat/torch/src/*.cpp)
# tests/compat/pytorch.sh checks these once more, against PyTorch's own types.
TYPED_PYTHON := $(wildcard compat/torch/*.py) compat/torch/weft_torch examples/elastic/train.py $(wildcard bench/*/*.py) \
	tests/vendors/compare.py
SCRIPTS := bootstrap .ci/run $(shell find .ci $(LINT_DIRS) -name '*.sh' | sort)
# Paths followed per function. The default takes three times as long.
ANALYZER_BUDGET := -Xclang -analyzer-config -Xclang max-nodes=40000

$(BUILD)/lint/%.tidy: %.c $(LINT_HEADERS) .clang-tidy
	@mkdir -p $(@D)
	$(call QUIET,TIDY) clang-tidy --quiet $(TIDY_FLAGS) $< -- $(LANGUAGE) -Iframework -Icomponents -Itools \
		-Itests -Ibench -Icompat -Icompat/nccl $(patsubst -I%,-isystem %,$(JSON_CFLAGS)) $(MPI_CFLAGS) $(PMIX_CFLAGS) \
		$(ISA_FLAGS) $(ANALYZER_BUDGET) $(LINT_FLAGS) >$@.log 2>&1 || { cat $@.log; false; }
	@touch $@

# Following paths is most of the time. The tests get all the other checks.
$(BUILD)/lint/tests/%.tidy: TIDY_FLAGS := '--checks=-clang-analyzer-*'

.PHONY: lint lint-layers format
lint-layers: all
	.ci/layers.sh $(BUILD)/obj

lint: lint-layers $(patsubst %.c,$(BUILD)/lint/%.tidy,$(LINT_SOURCES))
	@clang-format --dry-run --Werror $(FORMATTED)
	shellcheck $(SCRIPTS)
	pyflakes3 tests $(TYPED_PYTHON)
	mypy --strict --ignore-missing-imports --cache-dir $(BUILD)/mypy $(TYPED_PYTHON)

format:
	@clang-format -i $(FORMATTED)
