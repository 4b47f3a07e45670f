/* Keeps the transfer service's users, their shares, and its reasons for falling back. */
#include "fs/service/service.h"

#include "engine/base/machine.h"

#include <stdlib.h>
#include <sys/eventfd.h>

unsigned int service_reserve_fds(struct transfers *service, struct user *user, unsigned int wanted)
{
	uint64_t share = service->descriptor_share;
	uint64_t before = atomic_fetch_add(&user->descriptors, wanted);
	unsigned int granted = (unsigned int)min_u64(wanted, share - min_u64(before, share));

	user->descriptors -= wanted - granted;
	return granted;
}

void service_wake(struct transfers *service)
{
	eventfd_write(service->wake_fd, 1);
}

struct user *service_user(struct transfers *service, uid_t uid)
{
	struct user *user;

	SLIST_FOREACH(user, &service->users, link)
	if (user->uid == uid)
		return user;
	user = calloc(1, sizeof(*user));
	if (user) {
		user->uid = uid;
		SLIST_INSERT_HEAD(&service->users, user, link);
	}
	return user;
}

void service_log_reason(struct transfers *service, enum gdsfs_reason reason, const char *detail)
{
	if (reason == GDSFS_REASON_NONE || (service->reasons_logged >> reason & 1))
		return;
	service->reasons_logged |= UINT64_C(1) << reason;
	log_event(service->mount->log, LOG_NOTICE, LOG_EVERYONE, "fallback %s: %s%s%s%s",
		  reason_name(reason), reason_text(reason), *detail ? " (" : "", detail,
		  *detail ? ")" : "");
}

void service_note_reason(struct transfers *service, enum gdsfs_reason reason, const char *detail)
{
	if (has_happened(service, reason))
		return;
	service->reasons_met |= UINT64_C(1) << reason;
	snprintf(service->details[reason], DETAIL_SIZE, "%s", detail);
	service_log_reason(service, reason, detail);
}

uint64_t service_pin_share(const struct transfers *service, const struct user *user,
			   uint64_t budget)
{
	uint64_t percent =
		is_administrator(service, user->uid) ? 100 : config_of(service)->pin_user_share;

	return budget / 100 * percent + budget % 100 * percent / 100;
}

enum gdsfs_reason service_dma_refusal(const struct transfers *service)
{
	const struct config *config = config_of(service);
	bool worth_trying = !config->dma_probe || config->cufile_compat || gpudirect_is_present();

	return worth_trying ? GDSFS_REASON_NONE : GDSFS_REASON_NO_GPUDIRECT;
}
