# The Open MPI component, for the Open MPI of MPICC. It needs that one's internal headers.

MPICC ?= mpicc
OMPI_DIRS := $(shell $(MPICC) --showme:incdirs 2>/dev/null)
OMPI_INCLUDES := $(addprefix -isystem ,$(OMPI_DIRS) $(OMPI_DIRS:=/openmpi)) $(PMIX_CFLAGS)
OMPI_OBJECTS := $(call objects,$(call sources_in,compat/ompi))
OMPI_COMPONENT := $(BUILD)/lib/weft-ompi/mca_coll_weft.so
$(OMPI_OBJECTS): INCLUDES = $(OMPI_INCLUDES)
$(OMPI_OBJECTS): EXTRA_CFLAGS := $(INLINE_ACROSS_FILES)
$(BUILD)/lint/compat/ompi/%.tidy: LINT_FLAGS = $(OMPI_INCLUDES)

$(OMPI_COMPONENT): $(OMPI_OBJECTS) $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(SHARED) $(OMPI_OBJECTS) -L$(BUILD)/lib -lweft -Wl,-rpath,'$$ORIGIN/..' \
		$(shell $(MPICC) --showme:link) -lopen-pal -ldl -o $@

# Some distributions ship only part of them, and other series have another interface.
ifeq ($(shell $(CC) $(LANGUAGE) $(OMPI_INCLUDES) -fsyntax-only -xc compat/ompi/open_mpi.h >/dev/null 2>&1 && echo found),found)
EXTRA_TARGETS += $(OMPI_COMPONENT)
.PHONY: install-ompi
install: install-ompi
install-ompi: $(OMPI_COMPONENT)
	install -D -m 755 -t "$(ROOT)/lib/weft-ompi" $<
else
$(info Leaving out the Open MPI component, which needs the internal headers of Open MPI 4.1 or 5.0 (libopenmpi-dev).)
endif
