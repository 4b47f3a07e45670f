/*
 * cufile-transcript FOLDER host|gpu buffered|direct: makes cuFile calls and prints what each gives,
 * so that two libraries can be compared. A line that starts with "~" may differ.
 */
#include "client/cufile/parameters.h"
#include "tests/cufile/support.h"

#define VALUE(expression) printf("%s = %lld\n", #expression, (long long)(expression))
#define CODE(call) printf("%s = %d\n", #call, (int)(call).err)
/* NVIDIA's library gives -1 and puts its code in errno, where its header promises minus the code.
 */
#define FAULT(call) printf("%s fails with %d\n", #call, code_of(call))
/* Where NVIDIA's releases disagree on the code. */
#define REFUSED(call) printf("%s %s\n", #call, (call).err ? "is refused" : "succeeds")
#define MAY_DIFFER(line) (fputs("~ ", stdout), line)

static int code_of(ssize_t result)
{
	return result == -1 ? errno : (int)-result;
}

static void parameters(void)
{
	size_t size = 0, least = 0, most = 0;
	char text[8] = "";
	bool on = false;
	int level = -1;

	CODE(cuFileGetVersion(NULL));
	VALUE(cuFileUseCount());
	CODE(cuFileDriverClose_v2());
	CODE(cuFileGetParameterMinMaxValue(PARAMETER_BATCH_SIZE, &least, &most));
	printf("from %zu to %zu\n", least, most);
	CODE(cuFileGetParameterSizeT(SIZE_PARAMETERS, &size));
	CODE(cuFileSetParameterSizeT(PARAMETER_BATCH_SIZE, 64));
	CODE(cuFileSetParameterBool(PARAMETER_POLL, false));
	CODE(cuFileSetParameterString(PARAMETER_LOG_LEVEL, "ERROR"));
	CODE(cuFileGetParameterString(PARAMETER_LOG_LEVEL, text, 5));
	CODE(cuFileSetStatsLevel(4));
	CODE(cuFileSetStatsLevel(2));
	MAY_DIFFER(CODE(cuFileStatsReset()));
	CODE(cuFileDriverOpen());
	VALUE(cuFileUseCount());
	CODE(cuFileSetParameterSizeT(PARAMETER_BATCH_SIZE, 32));
	CODE(cuFileGetParameterSizeT(PARAMETER_BATCH_SIZE, &size));
	CODE(cuFileGetParameterBool(PARAMETER_ALLOW_COMPAT, &on));
	CODE(cuFileGetParameterString(PARAMETER_LOG_LEVEL, text, sizeof(text)));
	CODE(cuFileSetStatsLevel(3));
	CODE(cuFileGetStatsLevel(&level));
	printf("%zu %d %s %d\n", size, on, text, level);
	CODE(cuFileDriverGetProperties(NULL));
	REFUSED(cuFileGetBARSizeInKB(99, &size));
	MAY_DIFFER(CODE(cuFileGetBARSizeInKB(0, &size)));
	MAY_DIFFER(VALUE(size));
}

static void registrations(const struct file *file, char *buffer)
{
	CUfileDescr_t windows = {.type = CU_FILE_HANDLE_TYPE_OPAQUE_WIN32, .handle.fd = file->fd};
	int appending = open(file->path, O_WRONLY | O_APPEND);
	int folder = open(setting.folder, O_RDONLY);
	CUfileHandle_t handle;

	CODE(register_fd(file->fd, &handle));
	CODE(register_fd(-1, &handle));
	CODE(register_fd(folder, &handle));
	CODE(register_fd(appending, &handle));
	CODE(cuFileHandleRegister(&handle, NULL));
	CODE(cuFileHandleRegister(&handle, &windows));
	CODE(cuFileBufRegister(NULL, MIB, 0));
	CODE(cuFileBufRegister(buffer, 0, 0));
	if (setting.gpu)
		CODE(cuFileBufRegister(buffer, GIB, 0));
	CODE(cuFileBufDeregister(buffer));
	CODE(cuFileBufRegister(buffer, BUFFER_SIZE, 0));
	CODE(cuFileBufRegister(buffer, BUFFER_SIZE, 0));
	CODE(cuFileBufRegister(buffer + 4096, 4096, 0));
	CODE(cuFileBufDeregister(buffer + 4096));
	close(appending);
	close(folder);
}

static void transfers(const struct file *file, char *source, char *target)
{
	VALUE(cuFileWrite(file->handle, source, 2 * MIB, 0, 0));
	VALUE(cuFileWrite(file->handle, source, 5001, 2 * MIB, 2 * MIB));
	VALUE(size_of_file(file));
	VALUE(file_has(file, 0, 2 * MIB + 5001, 0));
	VALUE(cuFileRead(file->handle, target, MIB + 1, 77, 13));
	VALUE(buffer_has_only(target, 13, MIB + 1, 77));
	VALUE(cuFileRead(file->handle, target, MIB, 2 * MIB, 0));
	VALUE(buffer_has(target, 0, 5001, 2 * MIB));
	VALUE(cuFileRead(file->handle, target, MIB, GIB, 0));
	VALUE(cuFileRead(file->handle, target, 0, 0, 0));
	VALUE(cuFileWrite(file->handle, source, 0, 0, 0));
	FAULT(cuFileRead(file->handle, target, 4096, -1, 0));
	FAULT(cuFileRead(file->handle, target, 8192, 0, BUFFER_SIZE - 4096));
	VALUE(cuFileRead(file->handle, NULL, 4096, 0, 0) < 0);
	VALUE(cuFileRead(NULL, target, 4096, 0, 0) < 0);
}

/* The field that it prints lies at the same place in every layout. */
static void statistics(void)
{
	static uint64_t words[1024];

	CODE(cuFileGetStatsL1(NULL));
	CODE(cuFileGetStatsL1((void *)words));
	printf("%llu bytes written\n", (unsigned long long)words[13]);
	CODE(cuFileStatsReset());
	CODE(cuFileSetStatsLevel(1));
	CODE(cuFileGetStatsL2((void *)words));
	CODE(cuFileStatsStop());
}

static void batches(const struct file *file, char *target)
{
	CUfileIOParams_t requests[] = {make_request(CUFILE_READ, file, target, 8192, 4096, 0),
				       make_request(CUFILE_READ, file, target, 8192, 2 * MIB, MIB)};
	struct timespec timeout = {.tv_sec = 2};
	CUfileIOEvents_t events[2] = {0};
	CUfileBatchHandle_t batch;
	unsigned int count = 2;

	poison(target);
	CODE(cuFileBatchIOSetUp(&batch, 0));
	CODE(cuFileBatchIOSetUp(&batch, 257));
	CODE(cuFileBatchIOSetUp(&batch, 2));
	CODE(cuFileBatchIOSubmit(batch, 0, requests, 0));
	CODE(cuFileBatchIOSubmit(batch, 2, requests, 0));
	CODE(cuFileBatchIOGetStatus(batch, 3, &count, events, &timeout));
	count = 2;
	CODE(cuFileBatchIOGetStatus(batch, 2, &count, events, &timeout));
	for (int i = 0, first = events[0].cookie ? 1 : 0; i < 2; i++)
		printf("status %d and %zu bytes\n", events[i ^ first].status,
		       events[i ^ first].ret);
	/* In host memory, NVIDIA's 1.15 and 1.20 do not leave these bytes. test_batch.c checks
	 * ours. */
	if (!setting.gpu)
		fputs("~ ", stdout);
	VALUE(buffer_has(target, 0, 8192, 4096) && buffer_has(target, MIB, 5001, 2 * MIB));
	CODE(cuFileBatchIOSubmit(batch, 2, requests, 0));
	CODE(cuFileBatchIOCancel(batch));
	CODE(cuFileBatchIOGetStatus(batch, 2, &count, events, &timeout));
	VALUE(count);
	cuFileBatchIODestroy(batch);
	REFUSED(cuFileBatchIOSubmit(batch, 1, requests, 0));
}

static void streams(const struct file *file, char *target)
{
	struct deferred reading = {MIB, 4096, 0, 0};
	struct deferred writing = {8192, 0, 0, 0};
	CUstream stream;

	poison(target);
	CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	CODE(cuFileStreamRegister(stream, 16));
	CODE(cuFileStreamRegister(stream, 0));
	CODE(cuFileStreamRegister(stream, 0));
	CODE(cuFileReadAsync(file->handle, target, NULL, NULL, NULL, NULL, stream));
	CODE(defer(CUFILE_READ, file, target, &reading, stream));
	CODE(defer(CUFILE_WRITE, file, target, &writing, stream));
	CUDA(cuStreamSynchronize(stream));
	VALUE(reading.outcome);
	VALUE(writing.outcome);
	VALUE(buffer_has_only(target, 0, MIB, 4096) && file_has(file, 0, 8192, 4096));
	CODE(cuFileStreamDeregister(stream));
	MAY_DIFFER(CODE(cuFileStreamDeregister(stream)));
	CUDA(cuStreamDestroy(stream));
}

int main(int argc, char **argv)
{
	char *source, *target;
	struct file file;

	CHECK(argc == 4);
	setlinebuf(stdout);
	take_setting(&argv[1]);
	source = make_source();
	target = make_target();
	parameters();
	file = make_file("transcript", 0, O_RDWR);
	registrations(&file, target);
	transfers(&file, source, target);
	statistics();
	batches(&file, target);
	if (setting.gpu)
		streams(&file, target);
	CODE(cuFileBufDeregister(target));
	close_file(&file);
	CODE(cuFileDriverOpen());
	CODE(cuFileDriverClose());
	VALUE(cuFileUseCount());
	CODE(cuFileDriverClose_v2());
	VALUE(cuFileUseCount());
	free_buffer(source);
	free_buffer(target);
	return 0;
}
