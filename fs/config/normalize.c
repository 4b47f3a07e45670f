/*
 * Prepares a file for libconfig, which knows neither `256M` nor `yes`, and in version 1.5 silently
 * wraps 4294967296 to 0. So every value is put in quotes, and the option table parses it.
 */
#include "fs/config/normalize.h"

#include "engine/base/util.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define EXPECTED_SETTING "expected a setting, as in: threads = 8"

struct scan {
	const char *at;
	FILE *out;
	unsigned int line;
	const char *failure;
};

/* What comes of pasting from a web page or a word processor, or of saving on another system. */
static const struct {
	const char *foreign;
	const char *plain;
} spellings[] = {
	{"\r\n", "\n"},		{"\r", "\n"},	       {BYTE_ORDER_MARK, ""},
	{"\xE2\x80\x8B", ""},	/* a zero-width space */
	{"\xC2\xA0", " "},	/* a no-break space */
	{"\xE2\x80\xAF", " "},	/* a narrow one */
	{"\xE2\x80\x9C", "\""}, /* curly quotes */
	{"\xE2\x80\x9D", "\""}, {"\xE2\x80\x98", "'"}, {"\xE2\x80\x99", "'"},
};

static bool starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

/* Respells the text in place. A string in straight quotes may be a path, so it keeps its bytes. */
static void respell(char *text)
{
	char quote = '\0', *to = text;

	while (*text) {
		size_t i = 0;

		if (quote == '"' && text[0] == '\\' && (text[1] == '"' || text[1] == '\\'))
			*to++ = *text++;
		else if (*text == '\r' || *text == '\n' || *text == quote)
			quote = '\0';
		else if (!quote && (*text == '"' || *text == '\''))
			quote = *text;
		while (i < ARRAY_SIZE(spellings) && !starts_with(text, spellings[i].foreign))
			i++;
		if (quote || i == ARRAY_SIZE(spellings)) {
			*to++ = *text++;
			continue;
		}
		text += strlen(spellings[i].foreign);
		to = mempcpy(to, spellings[i].plain, strlen(spellings[i].plain));
	}
	*to = '\0';
}

static bool starts_comment(const char *text)
{
	return *text == '#' || starts_with(text, "//") || starts_with(text, "/*");
}

/* Skips blanks and comments, but not the end of the line. */
static void skip_space(struct scan *scan)
{
	for (;;) {
		const char *end;

		scan->at += strspn(scan->at, " \t\f");
		if (!starts_with(scan->at, "/*"))
			break;
		end = strstr(scan->at + 2, "*/");
		if (!end) {
			scan->failure = "the comment that starts here is never closed";
			return;
		}
		for (; scan->at < end + 2; scan->at++) {
			if (*scan->at == '\n') {
				fputc('\n', scan->out);
				scan->line++;
			}
		}
	}
	if (starts_comment(scan->at))
		scan->at = strchrnul(scan->at, '\n');
}

static void write_string(struct scan *scan, const char *start, const char *end)
{
	fputc('"', scan->out);
	for (; start < end; start++) {
		if (*start == '"' || *start == '\\')
			fputc('\\', scan->out);
		fputc(*start, scan->out);
	}
	fputc('"', scan->out);
}

/* In double quotes, backslashes are libconfig's escapes. In single ones they are plain. */
static void copy_quoted(struct scan *scan)
{
	const char *start = scan->at, *end = start + 1;

	while (*end && *end != '\n' && *end != *start)
		end += *start == '"' && end[0] == '\\' && end[1] && end[1] != '\n' ? 2 : 1;
	if (*end != *start) {
		scan->failure = "a quote is not closed on its line";
		return;
	}
	if (*start == '"')
		fwrite(start, 1, (size_t)(end + 1 - start), scan->out);
	else
		write_string(scan, start + 1, end);
	scan->at = end + 1;
}

/* Leaves out the L that libconfig wants after a large integer. */
static const char *end_of_integer(const char *start, const char *end)
{
	const char *digits =
		strncasecmp(start, "0x", 2) == 0 ? "0123456789abcdefABCDEFxX" : "0123456789";
	const char *suffix = start + strspn(start, digits);

	return suffix > start && suffix + strspn(suffix, "L") == end ? suffix : end;
}

/* A bare value may be a path with spaces and commas. It ends at a semicolon or a comment. */
static void quote_bare(struct scan *scan)
{
	const char *start = scan->at, *end = start;

	while (*end && *end != '\n' && *end != ';' &&
	       !(isblank((unsigned char)*end) && starts_comment(end + 1)))
		end++;
	scan->at = end;
	while (end > start && strchr(" \t,", end[-1]))
		end--;
	write_string(scan, start, end_of_integer(start, end));
}

static void copy_value(struct scan *scan)
{
	if (*scan->at && strchr("{[(", *scan->at)) {
		scan->failure = "an option takes one value; there are no groups or lists";
	} else if (*scan->at == '"' || *scan->at == '\'') {
		copy_quoted(scan);
	} else {
		quote_bare(scan);
	}
}

static void copy_setting(struct scan *scan)
{
	const char *name = scan->at;

	while (isalnum((unsigned char)*scan->at) || *scan->at == '_' || *scan->at == '-')
		scan->at++;
	if (!isalpha((unsigned char)*name)) {
		scan->failure = *name == '@'   ? "@include is not supported; use --config"
				: *name == '[' ? "there are no sections; remove this line"
					       : EXPECTED_SETTING;
		return;
	}
	fwrite(name, 1, (size_t)(scan->at - name), scan->out);
	skip_space(scan);
	if (*scan->at != '=' && *scan->at != ':') {
		scan->failure = "expected = and a value after the name";
		return;
	}
	fputc(*scan->at++, scan->out);
	skip_space(scan);
	if (!scan->failure)
		copy_value(scan);
	fputc(';', scan->out);
}

static void copy_settings(struct scan *scan)
{
	/* Whether only blanks came before on this line: there a semicolon might mean a comment. */
	bool line_is_empty = true;

	for (skip_space(scan); *scan->at && !scan->failure;) {
		if (*scan->at == '\n') {
			fputc(*scan->at++, scan->out);
			scan->line++;
			line_is_empty = true;
		} else if (*scan->at == ';' && line_is_empty) {
			scan->failure = "a comment starts with #, not with a semicolon";
		} else if (*scan->at == ';' || (*scan->at == ',' && !line_is_empty)) {
			scan->at++;
		} else {
			copy_setting(scan);
			line_is_empty = false;
		}
		if (!scan->failure)
			skip_space(scan);
	}
}

const char *normalize_config(const char *text, size_t length, FILE *out, unsigned int *line)
{
	struct scan scan = {.out = out, .line = 1};
	char *copy;

	*line = 1;
	if (memchr(text, '\0', length))
		return "this is UTF-16 or no text at all; save the file as UTF-8";
	copy = strndup(text, length);
	if (!copy)
		return "out of memory";
	respell(copy);
	scan.at = copy;
	copy_settings(&scan);
	free(copy);
	*line = scan.line;
	return scan.failure;
}
