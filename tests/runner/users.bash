# The ordinary users of the tests. Each has a primary group with its own number.
# shellcheck shell=bash disable=SC2034

TEAM_GID=61100  # alice and bob
OTHER_GID=61101 # bob alone
declare -gA TEST_UID=([alice]=61001 [bob]=61002 [carol]=61003)
declare -gA TEST_GROUPS=([alice]="61001,$TEAM_GID" [bob]="61002,$TEAM_GID,$OTHER_GID" [carol]=61003)
