TEST_NEEDS += $(if $(shell command -v mpicc),$(BUILD)/bin/versus-mpi)
$(eval $(call fixture,hide_library,hide_library.c,-ldl))
