# The Open MPI component, for the Open MPI of MPICC. It needs that one's internal headers.

MPICC ?= mpicc
OMPI_DIRS := $(shell $(MPICC) --showme:incdirs 2>/dev/null)
OMPI_INCLUDES := $(addprefix -isystem ,$(OMPI_DIRS) $(OMPI_DIRS:=/openmpi))
OMPI_OBJECTS := $(call objects,$(call sources_in,compat/ompi))
OMPI_COMPONENT := $(BUILD)/lib/weft-ompi/mca_coll_weft.so
$(OMPI_OBJECTS): INCLUDES = $(OMPI_INCLUDES) $(PMIX_CFLAGS)
$(BUILD)/lint/compat/ompi/%.tidy: LINT_FLAGS = $(OMPI_INCLUDES)

$(OMPI_COMPONENT): $(OMPI_OBJECTS) $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(SHARED) $(OMPI_OBJECTS) -L$(BUILD)/lib -lweft -Wl,-rpath,'$$ORIGIN/..' \
		$(shell $(MPICC) --showme:link) -lopen-pal -o $@

ifneq ($(wildcard $(OMPI_DIRS:=/openmpi/ompi/mca/coll/coll.h) $(OMPI_DIRS:=/ompi/mca/coll/coll.h)),)
EXTRA_TARGETS += $(OMPI_COMPONENT)
.PHONY: install-ompi
install: install-ompi
install-ompi: $(OMPI_COMPONENT)
	install -D -m 755 -t "$(ROOT)/lib/weft-ompi" $<
else
$(info Leaving out the Open MPI component, which needs Open MPI's internal headers (libopenmpi-dev).)
endif
