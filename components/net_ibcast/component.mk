ifeq ($(HAVE_VERBS),yes)
$(eval $(call component,net_ibcast,net_ibcast,-ldl))
$(BUILD)/lib/weft/net_ibcast.so: $(VERBS_OBJECTS)
endif
