/* The probe's buffer, on the first GPU or in a memfd, and its own calls to the driver. */
#include "tests/bench/transfer/device.h"

#include "engine/base/util.h"

#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define POISON 0xA5
#define HUGE_PAGE_SIZE (2 * MIB)
#define QUOTE(name) #name

void driver_check(CUresult result, const char *function)
{
	if (result != CUDA_SUCCESS)
		errx(1, "%s gave CUDA error %d", function, result);
}

static void *find_symbol(void *library, const char *name)
{
	void *symbol = dlsym(library, name);

	if (!symbol)
		errx(1, "the CUDA driver has no %s", name);
	return symbol;
}

static void load_driver(struct driver *driver)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);

	if (!library)
		errx(1, "%s", dlerror());
#define LOAD(name) driver->name = find_symbol(library, QUOTE(name));
	DRIVER_FUNCTIONS(LOAD)
#undef LOAD
}

static void open_gpu_buffer(struct device *device)
{
	CUipcMemHandle handle;
	CUdeviceptr address;
	CUdevice gpu;
	CUuuid uuid;

	load_driver(&device->driver);
	DRIVER(device, cuInit, 0);
	DRIVER(device, cuDeviceGet, &gpu, 0);
	DRIVER(device, cuDeviceGetUuid, &uuid, gpu);
	DRIVER(device, cuDevicePrimaryCtxRetain, &device->context, gpu);
	device_enter(device);
	DRIVER(device, cuMemAlloc, &address, device->size);
	DRIVER(device, cuIpcGetMemHandle, &handle, address);
	device->buffer = (char *)address;
	device->handle.kind = GDSFS_BUFFER_CUDA_IPC;
	memcpy(device->handle.gpu_uuid, &uuid, sizeof(uuid));
	memcpy(device->handle.ipc_handle, &handle, sizeof(handle));
}

static void open_host_buffer(struct device *device)
{
	int fd = memfd_create("probe", MFD_ALLOW_SEALING);

	if (fd < 0 || ftruncate(fd, (off_t)device->size) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
		err(1, "memfd");
	device->buffer = mmap(NULL, device->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (device->buffer == MAP_FAILED)
		err(1, "mmap");
	device->handle = (struct gdsfs_buffer){.kind = GDSFS_BUFFER_MEMFD, .fd = fd};
}

void device_open(struct device *device, bool gpu, uint64_t size)
{
	device->size = size;
	if (gpu)
		open_gpu_buffer(device);
	else
		open_host_buffer(device);
}

void device_enter(const struct device *device)
{
	if (device->context)
		DRIVER(device, cuCtxSetCurrent, device->context);
}

void device_poison(const struct device *device, uint64_t length)
{
	if (!device->context) {
		memset(device->buffer, POISON, length);
		return;
	}
	DRIVER(device, cuMemsetD8, (CUdeviceptr)device->buffer, POISON, length);
	driver_check(device->driver.cuCtxSynchronize(), "cuCtxSynchronize");
}

/* Huge pages, which are the quickest to pin, to fill and to read into with O_DIRECT. */
static void lane_grow(const struct device *device, struct lane *lane, uint64_t size)
{
	if (device->context && lane->memory)
		DRIVER(device, cuMemHostUnregister, lane->memory);
	free(lane->memory);
	lane->size = align_up(size, HUGE_PAGE_SIZE);
	lane->memory = aligned_alloc(HUGE_PAGE_SIZE, lane->size);
	if (!lane->memory)
		err(1, "staging memory");
	madvise(lane->memory, lane->size, MADV_HUGEPAGE);
	memset(lane->memory, POISON, lane->size);
	if (device->context)
		DRIVER(device, cuMemHostRegister, lane->memory, lane->size, 0);
}

void lane_prepare(const struct device *device, struct lane *lane, uint64_t size)
{
	device_enter(device);
	if (device->context && !lane->stream)
		DRIVER(device, cuStreamCreate, &lane->stream, CU_STREAM_NON_BLOCKING);
	lane_wait(device, lane);
	if (lane->size < size)
		lane_grow(device, lane, size);
}

void lane_send(const struct device *device, const struct lane *lane, uint64_t to, uint64_t from,
	       uint64_t length)
{
	if (device->context)
		DRIVER(device, cuMemcpyHtoDAsync, (CUdeviceptr)device->buffer + to,
		       lane->memory + from, length, lane->stream);
	else
		memcpy(device->buffer + to, lane->memory + from, length);
}

void lane_fetch(const struct device *device, const struct lane *lane, uint64_t from,
		uint64_t length)
{
	if (device->context)
		DRIVER(device, cuMemcpyDtoHAsync, lane->memory, (CUdeviceptr)device->buffer + from,
		       length, lane->stream);
	else
		memcpy(lane->memory, device->buffer + from, length);
	lane_wait(device, lane);
}

void lane_wait(const struct device *device, const struct lane *lane)
{
	if (lane->stream)
		DRIVER(device, cuStreamSynchronize, lane->stream);
}
