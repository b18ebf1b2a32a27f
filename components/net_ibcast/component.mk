ifeq ($(HAVE_VERBS),yes)
$(eval $(call component,net_ibcast,net_ibcast common/verbs,-ldl))
endif
