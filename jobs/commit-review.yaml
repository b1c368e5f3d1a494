description: Reviews yesterday's commits, and opens the files that it needs for that.
enabled: false  # Remove this line once ../repo, in both places, is your repository.
schedule: "0 4 * * *"
tier: strong
inputs:
  commits:
    command: >-
      git -C ../repo log --first-parent -m --patch --stat
      --since "${TIERCRON_LAST_OK:-24 hours ago}" --until "$TIERCRON_SLOT"
when: nonempty  # A day without commits costs nothing.
overflow: compress
tools:
  files: ../repo  # It can list, search and read there, and change nothing.
max_turns: 15
prompt: |
  Review these commits for bugs. A diff shows little, so open the changed files and look for their
  callers before you judge. List each real problem with its file and line, the gravest first.
title: "Commits before {{ slot.strftime('%A %d %B') }}"
deliver: [me]
