# For libraries that open libweft themselves: see binding/binding.h. Their objects depend on
# BOUND_HEADER and are compiled with BOUND_CALLS, and $(call bound_to,DIRECTORY) links them.

BOUND_HEADER := $(BUILD)/binding/calls.h
BOUND_CALLS := -include $(BOUND_HEADER)
BINDING := compat/binding/binding.c $(BUILD)/obj/compat/binding/calls.o
BOUND_SOURCES := compat/binding/calls.sh $(shell grep -l ^WEFT_EXPORT include/weft/*.h)

# A lone copy has no tree of its own, and takes the libweft of the directory that it was made for.
bound_to = $(LANGUAGE) $(WARNINGS) -Icompat -fPIC -fvisibility=hidden -DMADE_FOR='"$(1)"' $(BINDING) -ldl

$(BOUND_HEADER) $(BUILD)/binding/calls.c: $(BOUND_SOURCES)
	@mkdir -p $(@D)
	@$< $(if $(filter %.h,$@),header,table) $(filter %.h,$^) >$@

$(BUILD)/obj/compat/binding/calls.o: $(BUILD)/binding/calls.c
	@mkdir -p $(@D)
	$(call QUIET,CC) $(COMPILE) -Icompat -c $< -o $@
