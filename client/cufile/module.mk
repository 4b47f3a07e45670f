# The stand-in for NVIDIA's libcufile. It has a folder of its own, where only `gdsfs run` looks.

CUFILE_FOLDER := $(BUILD)/lib/gdsfs
CUFILE_FILES := $(addprefix $(CUFILE_FOLDER)/,libcufile.so.0 libcufile.so cufile.json)

# It stays loaded after dlclose, because threads and stream hooks may still run its code.
$(CUFILE_FOLDER)/libcufile.so.0: $(call objects,client/cufile/*.c) client/cufile/exports.map \
		$(BUILD)/lib/libgdsfs.so
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,libcufile.so.0 -Wl,--version-script=$(filter %.map,$^) \
		-Wl,-z,nodelete -Wl,-rpath,'$$ORIGIN:$$ORIGIN/..' $(filter %.so,$^) -ldl

$(CUFILE_FOLDER)/libcufile.so: $(CUFILE_FOLDER)/libcufile.so.0
	ln -sf $(<F) $@

# KvikIO refuses stream-ordered calls unless such a file exists. Nothing reads it.
$(CUFILE_FOLDER)/cufile.json:
	@mkdir -p $(@D)
	echo '{}' >$@

all: $(CUFILE_FILES)
