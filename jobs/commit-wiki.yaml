description: Commits the day's edits of a wiki with a fitting message, once you have agreed.
enabled: false  # Remove this line once the server `git` in tiercron.yaml has your repository.
schedule: "0 22 * * *"
tier: fast
tools:
  mcp:
    git: [git_status, git_diff_unstaged, git_add, git_commit]
confirm: [git__git_commit]
deadline: 14h  # You have until noon to answer.
prompt: |
  See what has changed in the git repository ../wiki. If nothing has, say so. Otherwise add the
  changed pages, and commit them with a one-line message that says what is new.
deliver: [me]
