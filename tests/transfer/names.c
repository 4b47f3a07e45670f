/* Many files in one request, by their names under a directory. */
#include "tests/support/cases.h"
#include "tests/support/mount.h"
#include "tests/support/request.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct listing {
	struct gdsfs_files request;
	uint32_t names_used;
};

static struct listing *listing_for(const struct buffer *buffer)
{
	struct listing *listing = scratch_memory(sizeof(*listing));

	listing->request.head.buffer = buffer->name;
	return listing;
}

static struct gdsfs_named_range *add(struct listing *listing, const char *name, uint64_t at,
				     uint64_t offset, uint64_t length)
{
	struct gdsfs_named_range *entry = &listing->request.files[listing->request.count++];

	*entry = (struct gdsfs_named_range){
		.range = {.file_offset = offset, .buffer_offset = at, .length = length},
		.name_offset = listing->names_used};
	memcpy(listing->request.names + listing->names_used, name, strlen(name) + 1);
	listing->names_used += strlen(name) + 1;
	return entry;
}

static int open_backing(void)
{
	return scratch_fd(open(backing_path(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

CASE(each_named_file_lands_in_its_place_with_its_size, ON_BOTH)
{
	struct buffer *buffer = buffer_create(4 * MIB);
	struct listing *listing = listing_for(buffer);
	uint64_t seed = test_seed(), at = 0, total = 0;
	uint64_t bytes[GDSFS_FILES_MAX], sizes[GDSFS_FILES_MAX];

	for (uint32_t i = 0; i < GDSFS_FILES_MAX; i++) {
		struct file *file = file_create(i == 9 ? MIB : i * 101 % 9000);
		uint64_t offset = i % 4 ? 0 : random_below(&seed, 500);
		uint64_t length = i % 3 ? file->size : file->size + 100;

		if (i == 9 || i == 10)
			file_evict(file, 0);
		add(listing, file->name, at, offset, length);
		total += bytes[i] = model_read(file, buffer, at, offset, length);
		sizes[i] = file->size;
		at += length + i % 2;
	}
	expect_error(call(mount_root(), GDSFS_IOC_READ_FILES, &listing->request), 0);
	expect_error(listing->request.head.result.error, 0);
	expect_equal(listing->request.head.result.bytes, total);
	for (uint32_t i = 0; i < GDSFS_FILES_MAX; i++) {
		expect_error(listing->request.files[i].range.error, 0);
		expect_equal(listing->request.files[i].range.bytes, bytes[i]);
		expect_equal(listing->request.files[i].file_size, sizes[i]);
	}
	expect_buffer(buffer);
}

static void make_folder(const struct file *inside, const struct file *outside, const char *folder)
{
	int backing = open_backing(), fd;
	char upwards[PATH_MAX];

	expect_success(mkdirat(backing, folder, 0755));
	fd = scratch_fd(openat(backing, folder, O_RDONLY | O_CLOEXEC));
	snprintf(upwards, sizeof(upwards), "../%s", outside->name);
	expect_success(mkdirat(fd, "deep", 0755));
	expect_success(linkat(backing, inside->name, fd, "deep/file", 0));
	expect_success(symlinkat("deep/file", fd, "link"));
	expect_success(symlinkat(upwards, fd, "up"));
	expect_success(symlinkat(outside->backing_path, fd, "absolute"));
	expect_success(symlinkat("loop", fd, "loop"));
	expect_success(mkfifoat(fd, "fifo", 0644));
}

CASE(each_bad_name_fails_alone_and_none_leads_outside, ON_BOTH)
{
	static const struct {
		const char *name;
		int error;
	} names[] = {
		{"deep/file", 0}, {"missing", ENOENT}, {"link", 0},	    {"deep/../link", 0},
		{"up", EXDEV},	  {"absolute", EXDEV}, {"..", EXDEV},	    {"/", EXDEV},
		{"deep", EISDIR}, {"loop", ELOOP},     {"link/x", ENOTDIR}, {"", ENOENT},
		{"fifo", EINVAL},
	};
	struct file *inside = file_create(100), *outside = file_create(100);
	struct buffer *buffer = buffer_create(4 * KIB);
	struct listing *listing = listing_for(buffer);
	char folder[NAME_MAX + 8];
	int directory;

	snprintf(folder, sizeof(folder), "%s.d", inside->name);
	make_folder(inside, outside, folder);
	directory = scratch_fd(openat(mount_root(), folder, O_RDONLY | O_CLOEXEC));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		add(listing, names[i].name, i * 200, 0, 200);
	expect_error(call(directory, GDSFS_IOC_READ_FILES, &listing->request), 0);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const struct gdsfs_range *range = &listing->request.files[i].range;

		note("'%s'", names[i].name);
		expect_error(range->error, names[i].error);
		expect_equal(range->bytes,
			     names[i].error ? 0 : model_read(inside, buffer, i * 200, 0, 200));
	}
	expect_error(listing->request.head.result.error, ENOENT);
	expect_buffer(buffer);
}

CASE(a_malformed_entry_fails_alone, ON_HOST)
{
	struct file *file = file_create(100);
	struct buffer *buffer = buffer_create(KIB);
	struct listing *listing = listing_for(buffer);
	const struct gdsfs_named_range *entries = listing->request.files;

	add(listing, file->name, 0, 0, 100)->name_offset = GDSFS_NAMES_SIZE;
	add(listing, file->name, 0, 0, 100)->name_offset = GDSFS_NAMES_SIZE - 1;
	listing->request.names[GDSFS_NAMES_SIZE - 1] = 'x';
	add(listing, file->name, 0, 0, 100)->reserved = 1;
	add(listing, file->name, KIB - 99, 0, 100);
	add(listing, file->name, 500, 0, 100);
	expect_error(call(mount_root(), GDSFS_IOC_READ_FILES, &listing->request), 0);
	expect_error(entries[0].range.error, EINVAL);
	expect_error(entries[1].range.error, EINVAL);
	expect_error(entries[2].range.error, EINVAL);
	expect_error(entries[3].range.error, EFAULT);
	expect_equal(entries[4].range.bytes, model_read(file, buffer, 500, 0, 100));
	expect_buffer(buffer);
}

CASE(a_read_by_name_sees_stores_to_a_shared_mapping, ON_HOST)
{
	struct file *file = file_create(8 * KIB);
	struct buffer *buffer = buffer_create(file->size);
	struct listing *listing = listing_for(buffer);
	char *mapping = mmap(NULL, file->size, PROT_WRITE, MAP_SHARED, file->fd, 0);

	expect(mapping != MAP_FAILED);
	pattern_fill(file->model, file->size, fresh_seed(), 0);
	memcpy(mapping, file->model, file->size);
	add(listing, file->name, 0, 0, file->size);
	expect_error(call(mount_root(), GDSFS_IOC_READ_FILES, &listing->request), 0);
	model_read(file, buffer, 0, 0, file->size);
	expect_buffer(buffer);
	munmap(mapping, file->size);
}

/* As an ordinary user. The suite has made these files, each of 100 bytes, as root. */
CASE(a_read_by_name_has_the_rights_of_the_caller, ON_BOTH | BY_NAME)
{
	struct buffer *buffer = buffer_create(KIB);
	struct listing *listing = listing_for(buffer);
	const struct gdsfs_named_range *secret = add(listing, "secret", 0, 0, 100);
	const struct gdsfs_named_range *hidden = add(listing, "closed/public", 100, 0, 100);
	const struct gdsfs_named_range *team = add(listing, "team", 200, 0, 100);

	expect_error(call(mount_root(), GDSFS_IOC_READ_FILES, &listing->request), 0);
	expect_error(secret->range.error, EACCES);
	expect_equal(secret->file_size, 0);
	expect_error(hidden->range.error, EACCES);
	expect_error(team->range.error, 0);
	expect_equal(read(scratch_fd(openat(open_backing(), "team", O_RDONLY)), buffer->model + 200,
			  100),
		     100);
	expect_buffer(buffer);
}
