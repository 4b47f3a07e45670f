/* The calls about the PCIe hardware, most of which only NVIDIA's own engine can honour. */
#include "client/cufile/api.h"
#include "engine/base/util.h"

#include <ctype.h>
#include <dlfcn.h>
#include <gdsfs/gdsfs.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define STORAGE_TYPES 15 /* CU_FILE_MAX_TARGET_TYPES of 1.20 */
#define PCI_REGIONS 6

/* As sysfs spells it. libgdsfs has loaded the driver. */
static bool find_pci_address(int ordinal, char *address, int size)
{
	void *cuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	typeof(cuDeviceGetPCIBusId) *get_address;
	typeof(cuDeviceGet) *get_device;
	CUdevice device;
	bool found;

	if (!cuda)
		return false;
	get_device = dlsym(cuda, "cuDeviceGet");
	get_address = dlsym(cuda, "cuDeviceGetPCIBusId");
	found = get_device && get_address && get_device(&device, ordinal) == CUDA_SUCCESS &&
		get_address(address, size, device) == CUDA_SUCCESS;
	dlclose(cuda);
	for (char *letter = address; found && *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	return found;
}

/* The window on the GPU's memory is by far the largest of its regions. */
static uint64_t largest_region(const char *address)
{
	uint64_t largest = 0;

	for (int region = 0; region < PCI_REGIONS; region++) {
		char path[PATH_MAX];
		struct stat st;

		snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/resource%d", address, region);
		if (stat(path, &st) == 0)
			largest = max_u64(largest, (uint64_t)st.st_size);
	}
	return largest;
}

CUfileError_t cuFileGetBARSizeInKB(int gpuIndex, size_t *barSize)
{
	char address[32];
	uint64_t bytes;

	if (!barSize || gpuIndex < 0 || gpuIndex >= gdsfs_gpu_count())
		return status_of(CU_FILE_INVALID_VALUE);
	bytes = find_pci_address(gpuIndex, address, sizeof(address)) ? largest_region(address) : 0;
	if (!bytes)
		return status_of(CU_FILE_DEVICE_NOT_FOUND);
	*barSize = bytes / KIB;
	return status_of(CU_FILE_SUCCESS);
}

/* The header's error for a topology that is not available. */
CUfileError_t cuFileExportPCIeTopology(const char *filename)
{
	return status_of(filename && *filename ? CU_FILE_INTERNAL_ERROR : CU_FILE_INVALID_VALUE);
}

CUfileError_t cuFileDriverGetP2PFlags(CUfileDriverStatusFlags_t status_flag,
				      unsigned int *p2p_flags)
{
	if ((unsigned int)status_flag >= STORAGE_TYPES || !p2p_flags)
		return status_of(CU_FILE_INVALID_VALUE);
	*p2p_flags = 0;
	return status_of(CU_FILE_SUCCESS);
}

/* The header promises CU_FILE_P2P_FLAG_NOT_SUPPORTED without defining it, and NVIDIA gives this. */
CUfileError_t cuFileDriverSetP2PFlags(CUfileDriverStatusFlags_t status_flag, unsigned int p2p_flags)
{
	if ((unsigned int)status_flag >= STORAGE_TYPES || p2p_flags)
		return status_of(CU_FILE_INVALID_VALUE);
	return status_of(CU_FILE_SUCCESS);
}
