# The drop-in libraries. They have a directory of their own, so that installing Weft replaces nothing.

DROP_IN_OBJECTS := $(call objects,$(call sources_in,compat/nccl))
DROP_INS := $(addprefix $(BUILD)/lib/weft-compat/,libnccl.so.2 librccl.so.1)
$(DROP_IN_OBJECTS): INCLUDES := -Icompat $(JSON_CFLAGS)

$(DROP_INS): $(DROP_IN_OBJECTS) $(BUILD)/lib/libweft.so
	@mkdir -p $(@D)
	$(call QUIET,LD) $(LINK) $(SHARED) -Wl,-Bsymbolic-functions,-soname,$(@F) $(DROP_IN_OBJECTS) \
		-L$(BUILD)/lib -lweft -Wl,-rpath,'$$ORIGIN/..' $(JSON_LIBS) -ldl -o $@
	@ln -sf $(@F) $(basename $@)
EXTRA_TARGETS += $(DROP_INS)

.PHONY: install-drop-ins
install: install-drop-ins
install-drop-ins: $(DROP_INS)
	install -D -m 755 -t "$(ROOT)/lib/weft-compat" $^
	$(foreach file,$(^F),ln -sf $(file) "$(ROOT)/lib/weft-compat/$(basename $(file))";)
	install -D -m 644 -t "$(ROOT)/include/weft-compat" compat/nccl/nccl.h
	install -D -m 644 compat/nccl/nccl.h "$(ROOT)/include/weft-compat/rccl/rccl.h"
