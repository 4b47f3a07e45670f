/* gdsfs doctor: gathers the findings, and prints them as text or as JSON. */
#include "client/cli/doctor.h"

#include <gdsfs/gdsfs.h>
#include <json-c/json.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#define DETAIL_SIZE (2 * PATH_MAX)
#define ESCAPE_SIZE (sizeof("\\xff") - 1)

struct report {
	json_object *findings; /* NULL when printing text */
};

/* Names of files get into a finding, and may hold escape codes or invalid UTF-8. */
static void make_printable(char *to, const char *from)
{
	for (size_t left = strlen(from), length; left; left -= length, from += length) {
		mbstate_t state = {0};
		wchar_t character;

		length = mbrtowc(&character, from, left, &state);
		if (length <= left && iswprint((wint_t)character)) {
			to = mempcpy(to, from, length);
		} else {
			to += sprintf(to, "\\x%02x", (unsigned char)*from);
			length = 1;
		}
	}
	*to = '\0';
}

/* A NULL remedy means that it works. */
__attribute__((format(printf, 4, 0))) static void add_finding(struct report *report,
							      const char *name, const char *remedy,
							      const char *format, va_list values)
{
	char raw[DETAIL_SIZE], detail[DETAIL_SIZE * ESCAPE_SIZE];
	json_object *finding;

	vsnprintf(raw, sizeof(raw), format, values);
	make_printable(detail, raw);
	if (!report->findings) {
		printf("%-3s %-18s %s\n", remedy ? "no" : "ok", name, detail);
		if (remedy && *remedy)
			printf("%-22s fix: %s\n", "", remedy);
		return;
	}
	finding = json_object_new_object();
	json_object_object_add(finding, "name", json_object_new_string(name));
	json_object_object_add(finding, "works", json_object_new_boolean(!remedy));
	json_object_object_add(finding, "detail", json_object_new_string(detail));
	json_object_object_add(finding, "remedy", json_object_new_string(remedy ?: ""));
	json_object_array_add(report->findings, finding);
}

void report_works(struct report *report, const char *name, const char *format, ...)
{
	va_list values;

	va_start(values, format);
	add_finding(report, name, NULL, format, values);
	va_end(values);
}

void report_lacks(struct report *report, const char *name, const char *remedy, const char *format,
		  ...)
{
	va_list values;

	va_start(values, format);
	add_finding(report, name, remedy, format, values);
	va_end(values);
}

static void add_engine_finding(void *report, const struct gdsfs_finding *finding)
{
	if (finding->works)
		report_works(report, finding->name, "%s", finding->detail);
	else
		report_lacks(report, finding->name, finding->remedy, "%s", finding->detail);
}

static void print_json(json_object *findings)
{
	json_object *document = json_object_new_object();

	json_object_object_add(document, "version", json_object_new_string(gdsfs_version()));
	json_object_object_add(document, "findings", findings);
	puts(json_object_to_json_string_ext(document, JSON_C_TO_STRING_PRETTY |
							      JSON_C_TO_STRING_SPACED |
							      JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(document);
}

int command_doctor(int argc, char **argv)
{
	static const struct option options[] = {{"json", no_argument, NULL, 'J'}, {0}};
	struct report report = {0};
	bool as_json = false, reached = true;
	int option;

	while ((option = next_option(argc, argv, options)) != -1) {
		if (option != 'J')
			return EXIT_USAGE;
		as_json = true;
	}
	if (argc - optind > 1)
		return usage_error(argv[0], "doctor takes one path at most");
	if (as_json && !(report.findings = json_object_new_array()))
		return fail("out of memory");
	setlocale(LC_CTYPE, "C.UTF-8");

	examine_machine(&report);
	gdsfs_diagnose(add_engine_finding, &report);
	if (optind < argc)
		reached = examine_path(&report, argv[optind]);
	if (as_json)
		print_json(report.findings);
	return reached ? 0 : EXIT_FAILURE;
}
