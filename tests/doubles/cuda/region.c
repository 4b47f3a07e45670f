/* The table of address ranges that the driver knows, and the questions asked of it. */
#include "tests/doubles/cuda/double.h"

#include <stdlib.h>
#include <sys/mman.h>

struct region *region_at(uint64_t address)
{
	struct region *region;

	LIST_FOREACH(region, &driver.regions, link)
		if (address - region->start < region->size)
			return region;
	return NULL;
}

struct region *region_add(enum region_kind kind, uint64_t start, uint64_t size,
			  const struct claim *claim, int fd)
{
	struct region *region = must(malloc(sizeof(*region)));

	*region = (struct region){.kind = kind,
				  .start = start,
				  .size = size,
				  .context = current_context(),
				  .claim = *claim,
				  .fd = fd,
				  .users = 1};
	LIST_INSERT_HEAD(&driver.regions, region, link);
	return region;
}

void region_remove(struct region *region)
{
	LIST_REMOVE(region, link);
	claim_remove(&region->claim);
	region_put(region);
}

void region_put(struct region *region)
{
	if (!region || --region->users)
		return;
	if (region->page_cache)
		page_cache_unpin(region->page_cache);
	if (region->kind != REGION_HOST_REGISTERED)
		munmap(pointer_to(region->start), region->size);
	close_fd(&region->fd);
	free(region);
}

struct piece *piece_at(const struct region *region, uint64_t address)
{
	struct piece *piece;

	LIST_FOREACH(piece, &region->pieces, link)
		if (address - piece->start < piece->size)
			return piece;
	return NULL;
}

bool region_covers(const struct region *region, uint64_t address, uint64_t size)
{
	if (!range_fits(address - region->start, size, region->size))
		return false;
	for (uint64_t at = address; region->kind == REGION_VIRTUAL && at < address + size;) {
		const struct piece *piece = piece_at(region, at);

		if (!piece)
			return false;
		at = piece->start + piece->size;
	}
	return true;
}

bool is_host_region(const struct region *region)
{
	return region->kind == REGION_HOST_ALLOCATED || region->kind == REGION_HOST_REGISTERED;
}

static const struct region *mapped_region_at(uint64_t address)
{
	const struct region *region = region_at(address);

	return region && region_covers(region, address, 1) ? region : NULL;
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
	ENTER(NEEDS_CONTEXT);
	const struct region *region = mapped_region_at(dptr);
	const struct piece *piece = region ? piece_at(region, dptr) : NULL;

	if (!region)
		return CUDA_ERROR_NOT_FOUND;
	if (pbase)
		*pbase = piece ? piece->start : region->start;
	if (psize)
		*psize = piece ? piece->size : region->size;
	return CUDA_SUCCESS;
}

static CUmemorytype memory_type(const struct region *region)
{
	return is_host_region(region) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

static CUcontext owning_context(const struct region *region)
{
	return region->kind == REGION_POOL || region->kind == REGION_VIRTUAL ? NULL
									     : region->context;
}

/* A pointer that the driver does not know gets zeros, and its range is left as it was. */
static CUresult get_attribute(const struct region *region, CUpointer_attribute name, void *value)
{
	switch (name) {
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned int *)value = region ? memory_type(region) : 0;
		break;
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		*(CUcontext *)value = region ? owning_context(region) : NULL;
		break;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)value = region ? region->context->ordinal : CU_DEVICE_INVALID;
		break;
	case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
		*(unsigned int *)value = region && region->kind == REGION_DEVICE;
		break;
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		*(unsigned int *)value = region && region->kind == REGION_MANAGED;
		break;
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		*(unsigned long long *)value = region ? region->claim.serial : 0;
		break;
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		if (region)
			*(CUdeviceptr *)value = region->start;
		break;
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		if (region)
			*(size_t *)value = region->size;
		break;
	default:
		return CUDA_ERROR_NOT_SUPPORTED;
	}
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute *attributes,
				void **data, CUdeviceptr ptr)
{
	ENTER(SURVIVES_FAULT);
	const struct region *region = mapped_region_at(ptr);
	CUresult error = CUDA_SUCCESS;

	for (unsigned int i = 0; i < numAttributes && !error; i++)
		error = get_attribute(region, attributes[i], data[i]);
	return error;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
	ENTER(SURVIVES_FAULT);
	const struct region *region = mapped_region_at(ptr);

	return region ? get_attribute(region, attribute, data) : CUDA_ERROR_INVALID_VALUE;
}
