# Only rdma-core's header is needed here: the library is found at run time.
HAVE_VERBS := $(shell printf '\043include <infiniband/verbs.h>\nstruct ibv_gid_entry entry;' | \
	$(CC) $(CPPFLAGS) -fsyntax-only -x c - 2>/dev/null && echo yes)

ifeq ($(HAVE_VERBS),yes)
$(eval $(call component,net_ib,net_ib common/cast,-ldl))
# The transport without its descriptor, for net_ibcast.
VERBS_OBJECTS := $(call objects,$(filter-out %/component.c %/rail_scheduler.c,$(call sources_in,components/net_ib components/common/cast)))
else
$(info Leaving out net_ib and net_ibcast: they need libibverbs-dev 32 or later.)
endif
