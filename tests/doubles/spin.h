/* The one kernel that both the driver double and a real GPU run. */
#ifndef GDSFS_DOUBLES_SPIN_H
#define GDSFS_DOUBLES_SPIN_H

/* spin(uint64_t ns) keeps its stream busy for that long. */
#define SPIN_KERNEL_NAME "spin"
#define SPIN_KERNEL_PTX                          \
	".version 6.0\n"                         \
	".target sm_50\n"                        \
	".address_size 64\n"                     \
	".visible .entry spin(.param .u64 ns)\n" \
	"{\n"                                    \
	"  .reg .u64 %length, %now, %end;\n"     \
	"  .reg .pred %early;\n"                 \
	"  ld.param.u64 %length, [ns];\n"        \
	"  mov.u64 %now, %globaltimer;\n"        \
	"  add.u64 %end, %now, %length;\n"       \
	"again:\n"                               \
	"  mov.u64 %now, %globaltimer;\n"        \
	"  setp.lt.u64 %early, %now, %end;\n"    \
	"  @%early bra again;\n"                 \
	"  ret;\n"                               \
	"}\n"

#endif
