TEST_NEEDS += $(if $(shell command -v mpicc),$(BUILD)/bin/versus-mpi)
