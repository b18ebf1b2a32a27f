# Net components as plugins for stock NCCL and RCCL. They sit beside libweft, which they load.

PLUGIN_ADAPTER := $(call objects,compat/plugin/adapter.c)
$(PLUGIN_ADAPTER): INCLUDES := -Icompat -Icomponents $(BOUND_CALLS)
$(PLUGIN_ADAPTER): $(BOUND_HEADER)

# $(call link_plugin,FILE,DIRECTORY_OF_LIBWEFT)
link_plugin = $(LINK) $(SHARED) $(BUILD)/obj/compat/plugin/$(subst -net-weft,,$(1:lib%.so=%)).o \
	$(PLUGIN_ADAPTER) $(call bound_to,$(2))

# $(call net_plugin,HOST,COMPONENT,TABLE_NAME)
define net_plugin
NET_PLUGINS += $(BUILD)/lib/lib$(1)-net-weft-$(2).so
$(BUILD)/obj/compat/plugin/$(1)-$(2).o: compat/plugin/tables.c
	@mkdir -p $$(@D)
	$$(call QUIET,CC) $$(COMPILE) -Icompat -Icomponents -DPLUGIN_COMPONENT='"$(2)"' -DPLUGIN_NAME='"$(3)"' \
		-DPLUGIN_FOR_RCCL=$(if $(filter rccl,$(1)),1,0) -c $$< -o $$@
$(BUILD)/lib/lib$(1)-net-weft-$(2).so: $(BUILD)/obj/compat/plugin/$(1)-$(2).o $(PLUGIN_ADAPTER) \
		$(BINDING) | $(BUILD)/lib/libweft.so
	$$(call QUIET,LD) $$(call link_plugin,$$(@F),$(abspath $(BUILD))/lib) -o $$@
endef

$(foreach host,nccl rccl,$(eval $(call net_plugin,$(host),tcp,Weft-TCP)))
ifeq ($(HAVE_VERBS),yes)
$(foreach host,nccl rccl,$(eval $(call net_plugin,$(host),ib,Weft-IB)))
$(foreach host,nccl rccl,$(eval $(call net_plugin,$(host),ibcast,Weft-IB-CAST)))
endif
EXTRA_TARGETS += $(NET_PLUGINS)

.PHONY: install-net-plugins
install: install-net-plugins
install-net-plugins: $(NET_PLUGINS)
	install -d "$(ROOT)/lib"
	umask 022 $(foreach file,$(^F),&& $(call link_plugin,$(file),$(PREFIX)/lib) -o "$(ROOT)/lib/$(file)")
