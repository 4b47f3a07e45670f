# make soak [SECONDS=60] [MEMORY=host|gpu|both] [GPU=1] [TESTS="-f REGEX"] [SANITIZE=thread]

.PHONY: soak

SECONDS ?= 60
# bash would start its own clock from it.
unexport SECONDS

soak:
	$(SETUP) install build mount test
	$(MAKE) $(PARALLEL) test-programs
	SOAK_SECONDS=$(SECONDS) SOAK_MEMORY=$(MEMORY) GDSFS_SUITE_TIMEOUT=$$((6 * $(SECONDS) + 600)) \
		$(RUN_TESTS) $(if $(GPU),--gpu) --verbose $(TESTS) tests/soak/soak.bats
