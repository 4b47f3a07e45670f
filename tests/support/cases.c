/* Selects cases, and runs them in a child that is replaced whenever one fails. */
#include "tests/support/cases.h"

#include "tests/support/buffer.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define RUNS_MAX 512
#define CASE_TIMEOUT_S 50
#define EXIT_SKIPPED 77

struct run {
	const struct test_case *test;
	bool on_gpu;
};

/* Shared with the child. */
struct progress {
	size_t next;
	size_t skipped;
};

static struct test_case *first_case;
static struct test_case **last_case = &first_case;
static struct run runs[RUNS_MAX];
static size_t run_count;
static struct progress *progress;

void case_add(struct test_case *test)
{
	*last_case = test;
	last_case = &test->next;
}

void case_skipped(const char *why)
{
	printf("skipped: %s\n", why);
	progress->skipped++;
}

void case_progressed(void)
{
	alarm(CASE_TIMEOUT_S);
}

static bool is_selected(const struct test_case *test, const char *word)
{
	const char *group = strrchr(test->file, '/') + 1;
	size_t length = strlen(word);

	if (strcmp(test->name, word) == 0)
		return true;
	return !(test->flags & BY_NAME) && strncmp(group, word, length) == 0 &&
	       strcmp(group + length, ".c") == 0;
}

static void select_runs(const char *word, unsigned int places)
{
	bool known = false;

	for (const struct test_case *test = first_case; test; test = test->next) {
		if (!is_selected(test, word))
			continue;
		known = true;
		expect(run_count + 2 <= RUNS_MAX);
		if ((test->flags & DOUBLE_ONLY) && on_real_gpu())
			continue;
		if (test->flags & places & ON_HOST)
			runs[run_count++] = (struct run){test, false};
		if (test->flags & places & ON_GPU)
			runs[run_count++] = (struct run){test, true};
	}
	if (!known)
		fail("there is no case or group %s", word);
}

static void print_outcome(const char *outcome, const struct run *run)
{
	printf("%s %s (%s)", outcome, run->test->name, run->on_gpu ? "gpu" : "host");
}

static _Noreturn void run_cases(void)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (; progress->next < run_count; progress->next++) {
		const struct run *run = &runs[progress->next];
		uint64_t start = now_ns();

		case_progressed();
		note("%s", "");
		test_memory = run->on_gpu ? MEMORY_GPU : MEMORY_MEMFD;
		run->test->run();
		run_deferred();
		print_outcome("passed", run);
		printf(" in %d ms\n", (int)((now_ns() - start) / NS_PER_MS));
	}
	exit(0);
}

static bool run_all(void)
{
	bool passed = true;

	for (; progress->next < run_count; progress->next++) {
		pid_t child = fork();
		int status;

		expect(child >= 0);
		if (!child)
			run_cases();
		expect_equal(waitpid(child, &status, 0), child);
		if (!status)
			continue;
		passed = false;
		if (progress->next < run_count)
			print_outcome("FAILED", &runs[progress->next]);
		else
			printf("FAILED at exit");
		printf(": %s\n", WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
	}
	return passed;
}

int main(int argc, char **argv)
{
	unsigned int places = ON_BOTH;

	setvbuf(stdout, NULL, _IONBF, 0);
	progress = mmap(NULL, sizeof(*progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	expect(progress != MAP_FAILED && argc > 1);
	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "--host") == 0)
			places = ON_HOST;
		else if (strcmp(argv[i], "--gpu") == 0)
			places = ON_GPU;
		else
			select_runs(argv[i], places);
	}
	if (!run_count)
		puts("skipped: needs the driver double");
	if (!run_all())
		return 1;
	return progress->skipped == run_count ? EXIT_SKIPPED : 0;
}
