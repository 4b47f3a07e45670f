/* Transfers and questions by extended attribute. */
#include "engine/base/parse.h"
#include "tests/support/cases.h"
#include "tests/support/mount.h"
#include "tests/support/request.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define REPLY_SIZE 128
#define TEXT_SIZE 512

static const char *hex_of(const uint8_t *bytes, size_t size)
{
	char *text = scratch_memory(2 * size + 1);

	for (size_t i = 0; i < size; i++)
		snprintf(text + 2 * i, 3, "%02x", bytes[i]);
	return text;
}

static const char *base64_of(const uint8_t *bytes, size_t size)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	size_t length = (size * 8 + 5) / 6;
	char *text = scratch_memory(length + 4);

	for (size_t i = 0; i < length; i++) {
		size_t byte = i * 6 / 8;
		unsigned int pair = bytes[byte] << 8 | (byte + 1 < size ? bytes[byte + 1] : 0);

		text[i] = digits[pair >> (10 - i * 6 % 8) & 63];
	}
	memset(text + length, '=', -length % 4);
	return text;
}

static const char *arguments_for(const struct buffer *buffer, const char *rest)
{
	char *text = scratch_memory(TEXT_SIZE), uuid[UUID_TEXT_SIZE];

	if (buffer->memory == MEMORY_MEMFD)
		snprintf(text, TEXT_SIZE, "fd=%d,%s", buffer->name.fd, rest);
	else
		snprintf(text, TEXT_SIZE, "gpu=%s,handle=%s,%s",
			 format_uuid(buffer->name.gpu_uuid, uuid),
			 base64_of(buffer->name.ipc_handle, sizeof(buffer->name.ipc_handle)), rest);
	return text;
}

/* Returns the reply's length, or -errno. */
static int read_by_xattr(const struct file *file, const char *arguments, char *reply, size_t size)
{
	char name[TEXT_SIZE];
	ssize_t length;

	note("%s", arguments);
	snprintf(name, sizeof(name), "user.gdsfs.read:%s", arguments);
	length = getxattr(file->path, name, reply, size);
	return length < 0 ? -errno : (int)length;
}

static int write_by_xattr(const struct file *file, const char *arguments)
{
	note("%s", arguments);
	return setxattr(file->path, "user.gdsfs.write", arguments, strlen(arguments), 0) ? errno
											 : 0;
}

static void expect_reply(const struct file *file, const char *arguments, const char *start)
{
	char reply[REPLY_SIZE + 1] = "";
	int length = read_by_xattr(file, arguments, reply, REPLY_SIZE);

	expect_error(length < 0 ? length : 0, 0);
	if (strncmp(reply, start, strlen(start)) != 0 || !strstr(reply, ",copy_us="))
		fail("the reply is '%s', not '%s...'", reply, start);
}

static const char *text_of(const struct file *file, const char *name)
{
	char *text = scratch_memory(4 * KIB);

	expect_success(getxattr(file->path, name, text, 4 * KIB - 1));
	note("%s is '%s'", name, text);
	return text;
}

CASE(getxattr_reads_a_range_and_returns_the_result, ON_BOTH)
{
	struct file *file = file_create(MIB);
	struct buffer *buffer = buffer_create(MIB);

	expect_reply(file, arguments_for(buffer, "buffer_offset=3,offset=5,length=4096"),
		     "bytes=4096,error=0,routes=staged,reason=");
	model_read(file, buffer, 3, 5, 4096);
	expect_reply(file, arguments_for(buffer, "length=0x80000,offset=1000000,engine=compat"),
		     "bytes=48576,error=0,routes=staged,reason=none,queued_us=");
	model_read(file, buffer, 0, 1000000, 0x80000);
	expect_buffer(buffer);
}

CASE(a_handle_may_be_hexadecimal, ON_GPU)
{
	struct file *file = file_create(MIB);
	struct buffer *buffer = buffer_create(MIB);
	char arguments[TEXT_SIZE];

	snprintf(arguments, sizeof(arguments), "gpu=%s,handle=%s,length=1048576",
		 hex_of(buffer->name.gpu_uuid, sizeof(buffer->name.gpu_uuid)),
		 hex_of(buffer->name.ipc_handle, sizeof(buffer->name.ipc_handle)));
	expect_reply(file, arguments, "bytes=1048576,error=0,");
	model_read(file, buffer, 0, 0, MIB);
	expect_buffer(buffer);
}

CASE(an_xattr_takes_a_registered_id, ON_BOTH)
{
	struct file *file = file_create(MIB);
	struct buffer *buffer = buffer_create(MIB);
	uint64_t id = register_range(file->fd, buffer, 100, 5000);
	char arguments[TEXT_SIZE];

	snprintf(arguments, sizeof(arguments), "id=%" PRIu64 ",buffer_offset=1,length=4999", id);
	expect_reply(file, arguments, "bytes=4999,error=0,");
	model_read(file, buffer, 101, 0, 4999);
	expect_buffer(buffer);
	expect_error(unregister(file->fd, id), 0);
}

CASE(a_size_probe_or_a_small_reply_buffer_reads_nothing, ON_BOTH)
{
	struct file *file = file_create(KIB);
	struct buffer *buffer = buffer_create(KIB);
	const char *arguments = arguments_for(buffer, "length=1024");
	uint64_t requests = counter("read_requests");
	int size = read_by_xattr(file, arguments, NULL, 0);
	char reply[REPLY_SIZE];

	expect(size > 0 && size <= REPLY_SIZE);
	expect_error(read_by_xattr(file, arguments, reply, 10), -ERANGE);
	expect_equal(counter("read_requests"), requests);
	expect_buffer(buffer);
	expect(read_by_xattr(file, arguments, reply, (size_t)size) > 0);
}

CASE(bad_arguments_get_their_errno_and_move_nothing, ON_BOTH)
{
	static const struct {
		const char *rest;
		int error;
	} bad[] = {
		{"length=", EINVAL},
		{"length", EINVAL},
		{"length=-1", EINVAL},
		{"length=1x", EINVAL},
		{"length=1,colour=red", EINVAL},
		{"length=1,length=2", EINVAL},
		{"length=1,id=5", EINVAL},
		{"length=1,engine=fast", EINVAL},
		{"length=2097153", EFAULT},
		{"length=2,offset=9223372036854775806", EOVERFLOW},
	};
	struct file *file = file_create(KIB);
	struct buffer *buffer = buffer_create(2 * MIB);
	char reply[REPLY_SIZE];

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		const char *arguments = arguments_for(buffer, bad[i].rest);

		expect_error(read_by_xattr(file, arguments, reply, sizeof(reply)), -bad[i].error);
		expect_error(write_by_xattr(file, arguments), bad[i].error);
	}
	expect_error(read_by_xattr(file, "", reply, sizeof(reply)), -EINVAL);
	expect_error(read_by_xattr(file, "length=1", reply, sizeof(reply)), -EINVAL);
	expect_error(read_by_xattr(file, "handle=00,length=1", reply, sizeof(reply)), -EINVAL);
	expect_error(read_by_xattr(file, "id=5,length=1", reply, sizeof(reply)), -ENOENT);
	expect_buffer(buffer);
	expect_file(file);
}

CASE(setxattr_writes_a_range_or_appends_it, ON_BOTH)
{
	struct file *file = file_create(5000);
	struct buffer *buffer = buffer_create(MIB);

	expect_file_through(file, file->fd);
	expect_error(write_by_xattr(file, arguments_for(buffer, "buffer_offset=1,offset=7,"
								"length=1000000,durable=1")),
		     0);
	model_write(file, buffer, 1, 7, 1000000);
	expect_file_through(file, file->fd);
	expect_error(write_by_xattr(file, arguments_for(buffer, "length=99,append=1")), 0);
	model_write(file, buffer, 0, file->size, 99);
	expect_file_through(file, file->fd);
	expect_file(file);
}

CASE(a_transfer_by_xattr_that_fails_says_so, ON_HOST)
{
	struct file *file = file_create(MIB);
	const char *arguments = arguments_for(buffer_create(MIB), "length=1048576,engine=dma");

	expect_reply(file, arguments, "bytes=0,error=95,routes=none,reason=host_buffer,");
	expect_error(write_by_xattr(file, arguments), EOPNOTSUPP);
	expect_file(file);
}

CASE(route_and_stats_describe_the_file, ON_HOST)
{
	struct file *file = file_create(MIB);

	expect(strstr(text_of(file, "user.gdsfs.route"), "staged"));
	checked_read(file->fd, file, buffer_create(MIB), 0, 0, 12345);
	expect(strstr(text_of(file, "user.gdsfs.stats"), "12345"));
	skip_unless(file_evict(file, 0) && !has_gpudirect(), "direct is not the route here");
	expect(strstr(text_of(file, "user.gdsfs.route"), "direct"));
	expect(strstr(text_of(file, "user.gdsfs.route"), "no_gpudirect"));
}

CASE(the_pin_xattr_holds_a_file_in_memory, ON_HOST)
{
	struct file *file = file_create(MIB);

	expect(strcmp(text_of(file, "user.gdsfs.pin"), "0") == 0);
	expect_success(setxattr(file->path, "user.gdsfs.pin", "1", 1, 0));
	expect(strcmp(text_of(file, "user.gdsfs.pin"), "1048576") == 0);
	expect(!file_evict(file, 0));
	expect_error(setxattr(file->path, "user.gdsfs.pin", "2", 1, 0) ? errno : 0, EINVAL);
	expect_success(setxattr(file->path, "user.gdsfs.pin", "0", 1, 0));
	expect(strcmp(text_of(file, "user.gdsfs.pin"), "0") == 0);
}

CASE(the_mounts_xattrs_are_never_stored_or_listed, ON_HOST)
{
	struct file *file = file_create(KIB);
	char list[KIB];

	expect_error(write_by_xattr(file, arguments_for(buffer_create(KIB), "length=1")), 0);
	expect(setxattr(file->path, "user.gdsfs.other", "1", 1, 0) < 0);
	expect(setxattr(file->path, "user.gdsfs.route", "1", 1, 0) < 0);
	expect_error(getxattr(file->path, "user.gdsfs.other", list, KIB) < 0 ? errno : 0, ENODATA);
	expect(!memmem(list, (size_t)listxattr(file->path, list, KIB), "gdsfs", 5));
	expect(!memmem(list, (size_t)listxattr(file->backing_path, list, KIB), "gdsfs", 5));
}

/* As an ordinary user. */
CASE(xattr_transfers_obey_the_files_mode, ON_HOST | BY_NAME)
{
	struct file *file = file_create(KIB);
	struct buffer *buffer = buffer_create(KIB);
	const char *arguments = arguments_for(buffer, "length=1024");
	char reply[REPLY_SIZE];

	expect_success(chmod(file->path, 0400));
	expect_error(write_by_xattr(file, arguments), EACCES);
	expect_success(chmod(file->path, 0200));
	expect_error(read_by_xattr(file, arguments, reply, sizeof(reply)), -EACCES);
	expect_buffer(buffer);
	expect_file(file);
}

CASE(a_read_only_mount_reads_by_xattr, ON_BOTH | BY_NAME)
{
	struct file *file = file_create(KIB);
	struct buffer *buffer = buffer_create(KIB);
	const char *arguments = arguments_for(buffer, "length=1024");

	expect_error(write_by_xattr(file, arguments), EROFS);
	expect_reply(file, arguments, "bytes=1024,error=0,");
	model_read(file, buffer, 0, 0, KIB);
	expect_buffer(buffer);
}
