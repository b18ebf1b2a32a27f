# The drop-in libraries. They have a directory of their own, so that installing Weft replaces nothing.

DROP_IN_OBJECTS := $(call objects,$(call sources_in,compat/nccl))
DROP_INS := $(addprefix $(BUILD)/lib/weft-compat/,libnccl.so.2 librccl.so.1)
$(DROP_IN_OBJECTS): INCLUDES := -Icompat $(JSON_CFLAGS) $(BOUND_CALLS)
$(DROP_IN_OBJECTS): $(BOUND_HEADER)

# $(call link_drop_in,FILE,DIRECTORY_OF_LIBWEFT)
link_drop_in = $(LINK) $(SHARED) -Wl,-Bsymbolic-functions,-soname,$(notdir $(1)) $(DROP_IN_OBJECTS) \
	$(call bound_to,$(2)) $(JSON_LIBS)

$(DROP_INS): $(DROP_IN_OBJECTS) $(BINDING) | $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(call link_drop_in,$@,$(abspath $(BUILD))/lib) -o $@
	@ln -sf $(@F) $(basename $@)
EXTRA_TARGETS += $(DROP_INS)

.PHONY: install-drop-ins
install: install-drop-ins
install-drop-ins: $(DROP_INS)
	install -d "$(ROOT)/lib/weft-compat"
	umask 022 $(foreach file,$(^F),&& $(call link_drop_in,$(file),$(PREFIX)/lib) -o "$(ROOT)/lib/weft-compat/$(file)")
	$(foreach file,$(^F),ln -sf $(file) "$(ROOT)/lib/weft-compat/$(basename $(file))";)
	install -D -m 644 -t "$(ROOT)/include/weft-compat" compat/nccl/nccl.h
	install -D -m 644 compat/nccl/nccl.h "$(ROOT)/include/weft-compat/rccl/rccl.h"
