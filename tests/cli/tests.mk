TEST_NEEDS += $(if $(shell $(MPICC) --showme:compile 2>/dev/null),$(BUILD)/bin/versus-mpi)
$(eval $(call fixture,hide_library,hide_library.c,-ldl))
