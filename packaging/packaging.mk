# `make install` (PREFIX, DESTDIR), `make deb` and `make rpm`. The installed tree can be moved.

VERSION := $(shell awk '/define WEFT_(MAJOR|MINOR|PATCH) / { printf "%s%s", dot, $$3; dot = "." }' include/weft/weft.h)
FILL = sed 's/@VERSION@/$(VERSION)/'

# The headers that have calls. weft.h comes first, for its statuses.
CALL_HEADERS := include/weft/weft.h include/weft/mpi.h \
	$(filter-out %/weft.h,$(shell grep -l ^WEFT_EXPORT include/weft/*.h))

MANUAL := $(wildcard *.md docs/*.md docs/plots/*)
EXAMPLE_FILES := $(wildcard examples/*.xml examples/*/Makefile examples/*/*.[ch] examples/*/*.py)

# All that building a component needs.
install_headers = install -D -m 644 -t "$(1)/include/weft" include/weft/*.h && \
	install -D -m 644 -t "$(1)/include/weft/device" include/weft/device/*.h && \
	install -D -m 644 -t "$(1)/share/weft" packaging/kernels.mk packaging/kernel-compilers.sh && \
	install -d "$(1)/lib/pkgconfig" && $(FILL) packaging/weft.pc >"$(1)/lib/pkgconfig/weft.pc"

.PHONY: install deb rpm reference
install: all
	install -D -m 755 -t "$(ROOT)/bin" $(BUILD)/bin/weft
	install -D -m 755 $(BUILD)/lib/$(SONAME) "$(ROOT)/lib/libweft.so.$(VERSION)"
	ln -sf libweft.so.$(VERSION) "$(ROOT)/lib/$(SONAME)"
	ln -sf $(SONAME) "$(ROOT)/lib/libweft.so"
	install -D -m 755 -t "$(ROOT)/lib/weft" $(COMPONENTS)
	$(call install_headers,$(ROOT))
	install -D -m 644 -t "$(ROOT)/share/weft" config/schema.json config/profiles/*.json config/alerts.yml
	for file in $(EXAMPLE_FILES); do install -D -m 644 $$file "$(ROOT)/share/weft/$$file"; done
	for file in $(MANUAL); do install -D -m 644 $$file "$(ROOT)/share/doc/weft/$$file"; done
	ln -sfn ../../weft/examples "$(ROOT)/share/doc/weft/examples"
	install -d "$(ROOT)/share/doc/weft/include"
	ln -sfn ../../../../include/weft "$(ROOT)/share/doc/weft/include/weft"
	install -D -m 644 -t "$(ROOT)/lib/cmake/Weft" packaging/WeftConfig.cmake
	install -d "$(ROOT)/share/man/man1" "$(ROOT)/share/man/man3" "$(ROOT)/share/man/man5"
	$(FILL) packaging/WeftConfigVersion.cmake >"$(ROOT)/lib/cmake/Weft/WeftConfigVersion.cmake"
	packaging/manual.sh $(BUILD)/bin/weft 1 >"$(ROOT)/share/man/man1/weft.1"
	awk -f packaging/calls.awk -v man="$(ROOT)/share/man/man3" $(CALL_HEADERS)
	packaging/manual.sh $(BUILD)/bin/weft 5 >"$(ROOT)/share/man/man5/weft.json.5"

# $(call stage,DIRECTORY)
stage = rm -rf $(1) && umask 022 && $(MAKE) install DESTDIR=$(1) PREFIX=/usr && install -d $(1)/etc/weft/config.d

deb: all
	+$(call stage,$(BUILD)/deb)
	install -d $(BUILD)/deb/DEBIAN
	depends=$$(packaging/depends.sh $(BUILD)/deb) && $(FILL) packaging/control | \
		sed "s/@ARCHITECTURE@/$$(dpkg --print-architecture)/; s/@DEPENDS@/$$depends/" >$(BUILD)/deb/DEBIAN/control
	echo activate-noawait ldconfig >$(BUILD)/deb/DEBIAN/triggers
	dpkg-deb --root-owner-group -Zgzip --build $(BUILD)/deb $(BUILD)/weft_$(VERSION).deb

RPM_DIR = $(abspath $(BUILD))/rpm
rpm: all
	+$(call stage,$(RPM_DIR)/staged)
	$(FILL) packaging/weft.spec >$(RPM_DIR)/weft.spec
	rpmbuild --quiet -bb -D '_topdir $(RPM_DIR)' -D '_dbpath $(RPM_DIR)/db' -D 'staged $(RPM_DIR)/staged' \
		-D '_rpmdir $(abspath $(BUILD))' -D '_rpmfilename weft-$(VERSION).%%{ARCH}.rpm' $(RPM_DIR)/weft.spec

# The files that are generated from the parameter tables and the headers. A test checks that they are current.
reference: all
	awk -f packaging/calls.awk $(CALL_HEADERS) >docs/calls.md
	env -i $(BUILD)/bin/weft config schema >config/schema.json
	sed -i '/^|/d' docs/parameters.md
	env -i $(BUILD)/bin/weft info --markdown >>docs/parameters.md
