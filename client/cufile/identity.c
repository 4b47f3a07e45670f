/* How the library is known: by its marker, by both file names, and by its version. */
#include "client/cufile/identity.h"

#include "client/cufile/api.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

/* By this the dma route tells the library from NVIDIA's, which it must call instead. */
const int gdsfs_cufile_dropin = 1;

/*
 * A dlopen of "libcufile.so" matches no soname, so a caller's RPATH would lead it to NVIDIA's copy.
 * Looking that name up from here finds this file, and the dynamic linker remembers it.
 */
__attribute__((constructor)) static void claim_unversioned_name(void)
{
	if (!dlopen("libcufile.so", RTLD_LAZY | RTLD_NOLOAD))
		dlerror();
}

/* $GDSFS_CUFILE_VERSION, such as "1.15", in the form of cuFileGetVersion: 0 if unset, else -1. */
static int chosen_version(void)
{
	const char *text = getenv("GDSFS_CUFILE_VERSION");
	unsigned long minor;
	char *end;

	if (!text || !*text)
		return 0;
	if (strncmp(text, "1.", 2) != 0)
		return -1;
	minor = strtoul(text + 2, &end, 10);
	return end > text + 2 && minor < 100 && (!*end || *end == '.') ? 1000 + 10 * (int)minor
								       : -1;
}

CUfileError_t cuFileGetVersion(int *version)
{
	int chosen = chosen_version();

	if (!version)
		return status_of(CU_FILE_INVALID_VALUE);
	if (chosen < 0)
		return status_of(CU_FILE_DRIVER_VERSION_READ_ERROR);
	*version = chosen ? chosen : VERSION_CURRENT;
	return status_of(CU_FILE_SUCCESS);
}

/*
 * cuda.bindings has the structs of the header that it was built with. Its loader names every
 * function of that header, so it knows the vector statistics if it names cuFileReadv.
 */
static int ask_cuda_bindings(struct dl_phdr_info *object, size_t size, void *answer)
{
	static const char name[] = "cuFileReadv";
	bool *knows_vectors = answer;

	(void)size;
	if (!strstr(object->dlpi_name, "cuda/bindings/_internal/cufile."))
		return 0;
	*knows_vectors = false;
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD && segment->p_flags & PF_R &&
		    !(segment->p_flags & PF_W) &&
		    memmem((const void *)(object->dlpi_addr + segment->p_vaddr), segment->p_filesz,
			   name, sizeof(name)))
			*knows_vectors = true;
	}
	return 1;
}

/* Other programs are taken to have been built with the header that this library was. */
bool expects_vector_stats(void)
{
	bool expected = HEADER_VERSION >= VERSION_WITH_VECTORS;
	int chosen = chosen_version();

	if (chosen)
		return chosen >= VERSION_WITH_VECTORS;
	dl_iterate_phdr(ask_cuda_bindings, &expected);
	return expected;
}
