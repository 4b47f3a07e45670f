/* Explains each verdict, for the log and the summary. */
#include "client/copies/verdict.h"

const struct verdict_text verdict_texts[VERDICT_COUNT] = {
	[VERDICT_SERVED] = {"served", "read from the mapped file", ""},
	[VERDICT_NOT_MAPPED] =
		{"not_mapped",
		 "the source is ordinary memory: the file was read without mmap, or the data was "
		 "converted, sliced or computed on the CPU first",
		 "map the file (safetensors, torch.load(mmap=True), numpy.load(mmap_mode='r')), "
		 "load "
		 "it in the dtype that it is stored in, and convert on the GPU"},
	[VERDICT_PINNED] = {"pinned", "the source is pinned, so crosses at the link's speed anyway",
			    "if it was filled from a file, skip the pinning: open safetensors on "
			    "the CPU, and move each tensor with .to()"},
	[VERDICT_SMALL] = {"small", "under 1 MiB, where the driver is as fast", ""},
	[VERDICT_NARROW] = {"narrow_rows", "a strided copy whose rows are under 16 KiB",
			    "copy whole rows, and slice on the GPU"},
	[VERDICT_CHANGED_PAGES] = {"changed_pages",
				   "the program has written to its private mapping of the file",
				   "change the data on the GPU, after the copy"},
	[VERDICT_DELETED] = {"deleted",
			     "the source is shared memory, or a file that has been deleted or "
			     "replaced since it was mapped",
			     "keep a file until it is loaded"},
	[VERDICT_SEVERAL_MAPPINGS] = {"several_mappings",
				      "the source does not lie within one readable mapping",
				      "map the range as a whole"},
	[VERDICT_PAST_END] = {"past_end", "the source runs past the end of the file", ""},
	[VERDICT_UNOPENED] = {"not_opened", "the mapped file could not be opened again by its path",
			      "let the process read it, as a regular file, at the path that "
			      "/proc/PID/maps shows"},
	[VERDICT_OVERLAY] = {"overlay",
			     "the file is on overlayfs and has changed since the process began, so "
			     "its mapping may show an older layer",
			     "start the program again, or keep the file on a volume"},
	[VERDICT_NO_PROC] = {"no_proc", "/proc/self/maps or /proc/self/pagemap cannot be read",
			     "mount /proc, or map the file with MAP_SHARED"},
	[VERDICT_TARGET] = {"target",
			    "the destination is managed memory, host memory, or not one allocation",
			    "copy into ordinary GPU memory"},
	[VERDICT_CAPTURED] = {"captured", "the stream is being captured in a graph",
			      "load the data before the capture"},
	[VERDICT_STREAM] = {"stream", "the stream was busy, or has failed",
			    "load on a stream that is idle"},
	[VERDICT_BAD_SETTINGS] = {"bad_settings", "GDSFS_OPTIONS or GDSFS_LOG is not valid",
				  "correct it; libgdsfs(3) lists the options"},
	[VERDICT_READ_FAILED] = {"read_failed", "gdsfs could not read the file into that memory",
				 "see 'gdsfs doctor'; with --engine dma, try --engine auto"},
	[VERDICT_CROWDED] =
		{"crowded",
		 "other loaders or other work left so few CPUs that the driver's copy is as fast",
		 "leave some CPUs free during the load"},
};
